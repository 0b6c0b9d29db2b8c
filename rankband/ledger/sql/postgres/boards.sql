-- name: given_slots
SELECT (slot ->> 0)::bigint AS its_leaderboard, slot ->> 1 AS its_name, slot ->> 2 AS its_region
FROM json_array_elements(?1::text::json) AS slot;

-- name: boards_in_slots
SELECT {board_columns} FROM ({given_slots}) AS given, LATERAL (
    SELECT * FROM boards
    WHERE leaderboard = its_leaderboard AND period = its_name AND region = its_region LIMIT 1
) AS boards;

-- name: closed_boards_of_periods
SELECT id FROM ({given_slots}) AS given, LATERAL (
    SELECT id FROM boards
    WHERE leaderboard = its_leaderboard AND period = its_name AND state != 'live' OFFSET 0
) AS boards;

-- name: insert_boards
INSERT INTO boards (leaderboard, tick, kind, period, region, starts_at, state, edges, planned_players)
SELECT ?8::bigint, ?9::bigint, * FROM unnest(
    ?1::text[], ?2::text[], ?3::text[], ?4::bigint[], ?5::text[], ?6::bytea[], ?7::bigint[]
);

-- name: given_keys
SELECT unnest(?1::bytea[]);
