-- name: fence_idle_partitions
-- Gives the leaderboards whose partition is locked. It waits for none, and so keeps none waiting.
WITH given AS (
    SELECT * FROM unnest(?1::bigint[], ?2::integer[]) AS given (wanted, number)
), fenced AS (
    UPDATE partitions SET epoch = epoch + 1
    FROM given, LATERAL (
        SELECT FROM partitions WHERE leaderboard = wanted AND partition = number
        FOR UPDATE SKIP LOCKED
    ) AS idle
    WHERE leaderboard = wanted AND partition = number
    RETURNING leaderboard
)
SELECT wanted FROM given EXCEPT SELECT leaderboard FROM fenced;

-- name: played_on
SELECT wanted FROM unnest(?1::bigint[], ?2::integer[]) AS given (wanted, number), LATERAL (
    SELECT FROM events
    WHERE leaderboard = wanted AND partition = number
        AND identity > packed(?3) AND identity < packed(?4)
    LIMIT 1
) AS found;

-- name: played_by_player
-- Unlike `events_in` it leaves out the metadata, which can be most of the bytes.
SELECT json_agg(json_build_array(
    encode(unpacked(identity), 'hex'), points, subscore, played_at, boards, counts & 1 = 1,
    encode(group_names, 'hex')
))::text
FROM (
    SELECT identity, points, subscore, played_at, boards, counts, group_names FROM events
    WHERE leaderboard = ?1 AND partition = ?2 AND identity > packed(?3) AND identity < packed(?4)
        AND (strpos(',' || boards || ',', ?6) > 0 OR counts = 16)
    ORDER BY identity LIMIT ?5
) AS page;

-- name: event_as_json
json_build_array(
    encode(unpacked(identity), 'hex'), points, subscore, played_at, boards, only_periods,
    region, encode(metadata, 'hex'), counts, encode(group_names, 'hex')
);

-- name: is_within
identity > packed(low) AND identity < packed(high);

-- name: events_in
-- The ranges come in order, and so do the events.
SELECT json_agg({event_as_json})::text FROM (
    SELECT found.* FROM unnest(?1::bytea[], ?2::bytea[]) AS given (low, high), LATERAL (
        SELECT * FROM events
        WHERE leaderboard = ?3 AND partition = ?4 AND {is_within}
            AND (strpos(',' || boards || ',', ?5) > 0 OR counts = 16)
        ORDER BY identity LIMIT ?6
    ) AS found
    LIMIT ?6
) AS page;

-- name: old_events
SELECT
    {last_identity},
    (json_agg({event_as_json} ORDER BY identity) FILTER (WHERE {is_prunable}))::text
FROM (
    SELECT * FROM events
    WHERE leaderboard = ?1 AND partition = ?2 AND identity > packed(?3) ORDER BY identity LIMIT ?5
) AS page;

-- name: boards_played_on
SELECT low, boards FROM unnest(?1::bytea[], ?2::bytea[]) AS given (low, high), LATERAL (
    SELECT DISTINCT boards FROM events
    WHERE leaderboard = ?3 AND partition = ?4 AND {is_within}
) AS found;

-- name: members_in
SELECT number, player
FROM unnest(?1::bigint[], ?2::bytea[], ?3::bytea[]) AS given (number, low, high), LATERAL (
    SELECT player FROM standings
    WHERE board = number AND partition = ?4 AND player >= low AND player < high OFFSET 0
) AS found;

-- name: played_at
SELECT found.*
FROM unnest(?1::integer[], ?2::bytea[], ?3::bytea[], ?4::bigint[]) AS given (number, low, high, at),
LATERAL (
    SELECT unpacked(identity), points::bigint, subscore::bigint, played_at, boards, counts, group_names
    FROM events
    WHERE leaderboard = ?5 AND partition = number AND {is_within}
        AND played_at = at
    OFFSET 0
) AS found;

-- name: standings_in_places
SELECT number, wanted, prefix, match, moved
FROM unnest(?1::bigint[], ?2::bytea[]) AS given (number, wanted), LATERAL (
    SELECT prefix, match, moved FROM standings
    WHERE board = number AND partition = ?3 AND player = wanted LIMIT 1
) AS found;

-- name: matches_of
SELECT string_agg(wanted, '\xff'), string_agg(prefix, ''), string_agg(match, '\xff')
FROM unnest(?1::integer[], ?2::bytea[]) AS given (number, wanted), LATERAL (
    SELECT prefix, match FROM standings
    WHERE board = ?3 AND partition = number AND player = wanted LIMIT 1
) AS found;

-- name: metadata_of
SELECT string_agg(wanted || '\xff'::bytea || metadata, '\xff')
FROM unnest(?1::integer[], ?2::bytea[]) AS given (number, wanted), LATERAL (
    SELECT metadata FROM events
    WHERE leaderboard = ?3 AND partition = number AND identity = packed(wanted) AND counts & 1 = 1
    LIMIT 1
) AS found;

-- name: insert_marks
INSERT INTO marks (digest, kind, scope, made_at) SELECT unnest(?1::bytea[]), ?2, ?3, ?4
ON CONFLICT DO NOTHING;

-- name: friends_of_each
SELECT wanted, (SELECT string_agg(friend, '\xff') FROM friendships WHERE player = wanted)
FROM unnest(?1::bytea[]) AS wanted;

-- name: living_in
SELECT (array_agg(player ORDER BY player DESC))[1], string_agg(player, '\xff') FILTER (WHERE is_there)
FROM ({profiles_after}) AS page;

-- name: players_named
SELECT string_agg(player, '\xff') FROM ({named_players}) AS page;

-- name: count_friends
SELECT json_agg((SELECT count(*) FROM friendships WHERE player = wanted) ORDER BY number)::text
FROM unnest(?1::bytea[]) WITH ORDINALITY AS given (wanted, number);

-- name: delete_events
DELETE FROM events WHERE ctid = ANY (ARRAY(
    SELECT place FROM unnest(?1::bytea[]) AS wanted, LATERAL (
        SELECT ctid AS place FROM events
        WHERE leaderboard = ?2 AND partition = ?3 AND identity = packed(wanted) LIMIT 1
    ) AS found
));

-- name: delete_league_rows
DELETE FROM league_rows WHERE ctid = ANY (ARRAY(
    SELECT place FROM unnest(?1::bytea[]) AS wanted, LATERAL (
        SELECT ctid AS place FROM league_rows
        WHERE leaderboard = ?2 AND partition = ?3 AND name = wanted LIMIT 1
    ) AS found
));
