-- name: fence_idle_partitions
-- There is one writer, so no other commit is under way.
SELECT column1 FROM ({rows}) WHERE false;

-- name: played_on
SELECT column1 FROM ({rows}) AS given WHERE EXISTS (
    SELECT 1 FROM events
    WHERE leaderboard = given.column1 AND partition = given.column2 AND identity > ? AND identity < ?
);

-- name: played_by_player
-- Unlike `events_in` it leaves out the metadata, which can be most of the bytes.
SELECT json_group_array(json_array(
    hex(identity), points, subscore, played_at, boards, counts & 1, hex(group_names)
))
FROM (
    SELECT identity, points, subscore, played_at, boards, counts, group_names FROM events
    WHERE leaderboard = ?1 AND partition = ?2 AND identity > ?3 AND identity < ?4
        AND (instr(',' || boards || ',', ?6) OR counts = 16)
    ORDER BY identity LIMIT ?5
);

-- name: event_as_json
json_array(
    hex(identity), points, subscore, played_at, boards, only_periods,
    region, hex(metadata), counts, hex(group_names)
);

-- name: events_in
-- The ranges come in order, and so do the events.
SELECT json_group_array({event_as_json}) FROM (
    SELECT events.* FROM ({rows}) AS given CROSS JOIN events
    WHERE leaderboard = ? AND partition = ? AND identity > column1 AND identity < column2
        AND (instr(',' || boards || ',', ?) OR counts = 16)
    LIMIT ?
);

-- name: old_events
SELECT max(identity), json_group_array({event_as_json}) FILTER (WHERE {is_prunable}) FROM (
    SELECT * FROM events
    WHERE leaderboard = ?1 AND partition = ?2 AND identity > ?3 ORDER BY identity LIMIT ?5
);

-- name: boards_played_on
SELECT DISTINCT column1, boards FROM ({rows}) AS given CROSS JOIN events
WHERE leaderboard = ? AND partition = ? AND identity > column1 AND identity < column2;

-- name: members_in
SELECT board, player FROM ({rows}) AS given CROSS JOIN standings
WHERE board = column1 AND partition = ? AND player >= column2 AND player < column3;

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

-- name: living_in
SELECT max(player), CAST(group_concat(player, x'ff') FILTER (WHERE is_there) AS BLOB)
FROM ({profiles_after});

-- name: players_named
SELECT CAST(group_concat(player, x'ff') AS BLOB) FROM ({named_players});

-- name: count_friends
SELECT json_group_array((SELECT count(*) FROM friendships WHERE player = value)) FROM carray(?);

-- name: delete_events
DELETE FROM events WHERE identity IN carray(?1) AND leaderboard = ?2 AND partition = ?3;

-- name: delete_league_rows
DELETE FROM league_rows WHERE name IN carray(?1) AND leaderboard = ?2 AND partition = ?3;
