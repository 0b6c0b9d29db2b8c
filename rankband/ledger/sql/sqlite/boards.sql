-- name: given_slots
SELECT value ->> 0 AS its_leaderboard, value ->> 1 AS its_name, value ->> 2 AS its_region
FROM json_each(?1);

-- name: boards_in_slots
SELECT {board_columns} FROM ({given_slots}) AS given CROSS JOIN boards
WHERE leaderboard = its_leaderboard AND period = its_name AND region = its_region;

-- name: closed_boards_of_periods
SELECT id FROM ({given_slots}) AS given CROSS JOIN boards
WHERE leaderboard = its_leaderboard AND period = its_name AND state != 'live';

-- name: insert_boards
WITH given AS ({rows})
INSERT INTO boards (leaderboard, tick, kind, period, region, starts_at, state, edges, planned_players)
SELECT ?, ?, * FROM given WHERE column1 IS NOT NULL;

-- name: given_keys
SELECT value FROM carray(?1);
