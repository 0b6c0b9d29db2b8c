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
    WHERE leaderboard = wanted AND partition = number AND identity > ?3 AND identity < ?4 LIMIT 1
) AS found;

-- name: played_by_player
SELECT json_agg(json_build_array(
    encode(identity, 'hex'), points, subscore, played_at, boards, counts & 1 = 1,
    encode(group_names, 'hex')
))::text
FROM (
    SELECT identity, points, subscore, played_at, boards, counts, group_names FROM events
    WHERE leaderboard = ?1 AND partition = ?2 AND identity > ?3 AND identity < ?4
        AND strpos(',' || boards || ',', ?6) > 0
    ORDER BY identity LIMIT ?5
) AS page;

-- name: played_at
SELECT found.*
FROM unnest(?1::integer[], ?2::bytea[], ?3::bytea[], ?4::bigint[]) AS given (number, low, high, at),
LATERAL (
    SELECT identity, points, subscore, played_at, boards, counts, group_names FROM events
    WHERE leaderboard = ?5 AND partition = number AND identity > low AND identity < high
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
    WHERE leaderboard = ?3 AND partition = number AND identity = wanted AND counts & 1 = 1 LIMIT 1
) AS found;

-- name: insert_marks
INSERT INTO marks (digest, kind, scope, made_at) SELECT unnest(?1::bytea[]), ?2, ?3, ?4
ON CONFLICT DO NOTHING;

-- name: friends_of_each
SELECT wanted, (SELECT string_agg(friend, '\xff') FROM friendships WHERE player = wanted)
FROM unnest(?1::bytea[]) AS wanted;

-- name: players_named
SELECT string_agg(player, '\xff') FROM ({named_players}) AS page;

-- name: count_friends
SELECT json_agg((SELECT count(*) FROM friendships WHERE player = wanted) ORDER BY number)::text
FROM unnest(?1::bytea[]) WITH ORDINALITY AS given (wanted, number);
