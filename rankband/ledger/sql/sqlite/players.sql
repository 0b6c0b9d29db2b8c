-- name: fence_idle_partitions
-- There is one writer, so no other commit is under way.
SELECT column1 FROM ({rows}) WHERE false;

-- name: played_on
SELECT column1 FROM ({rows}) AS given WHERE EXISTS (
    SELECT 1 FROM events
    WHERE leaderboard = given.column1 AND partition = given.column2 AND identity > ? AND identity < ?
);

-- name: played_by_player
SELECT json_group_array(json_array(
    hex(identity), points, subscore, played_at, boards, counts & 1, hex(group_names)
))
FROM (
    SELECT identity, points, subscore, played_at, boards, counts, group_names FROM events
    WHERE leaderboard = ?1 AND partition = ?2 AND identity > ?3 AND identity < ?4
        AND instr(',' || boards || ',', ?6)
    ORDER BY identity LIMIT ?5
);

-- name: played_at
SELECT identity, points, subscore, played_at, boards, counts, group_names
FROM ({rows}) AS given CROSS JOIN events
WHERE leaderboard = ? AND partition = column1 AND identity > column2 AND identity < column3
    AND played_at = column4;

-- name: standings_in_places
SELECT board, player, prefix, match, moved FROM ({rows}) AS given CROSS JOIN standings
WHERE board = column1 AND partition = ? AND player = column2;

-- name: matches_of
SELECT
    CAST(group_concat(player, x'ff') AS BLOB),
    CAST(group_concat(prefix, '') AS BLOB),
    CAST(group_concat(match, x'ff') AS BLOB)
FROM ({rows}) AS given CROSS JOIN standings
WHERE board = ? AND partition = column1 AND player = column2;

-- name: metadata_of
SELECT CAST(group_concat(identity || x'ff' || metadata, x'ff') AS BLOB)
FROM ({rows}) AS given CROSS JOIN events
WHERE leaderboard = ? AND partition = column1 AND identity = column2 AND counts & 1;

-- name: insert_marks
INSERT OR IGNORE INTO marks (digest, kind, scope, made_at)
SELECT value, ?2, ?3, ?4 FROM carray(?1);

-- name: friends_of_each
SELECT value, (SELECT CAST(group_concat(friend, x'ff') AS BLOB) FROM friendships WHERE player = value)
FROM carray(?);

-- name: players_named
SELECT CAST(group_concat(player, x'ff') AS BLOB) FROM ({named_players});

-- name: count_friends
SELECT json_group_array((SELECT count(*) FROM friendships WHERE player = value)) FROM carray(?);
