-- {rows} stands for a VALUES list whose first column numbers the rows. Its padding rows are NULL.
-- Reads of many rows return them packed into one; see Transaction in sqlite.py for why.
-- The bytes fe and ff never occur in UTF-8, so they can part ids.

-- name: lock_partition
SELECT last_stamp, tick FROM partitions JOIN leaderboards ON id = leaderboard
WHERE leaderboard = ? AND partition = ?;

-- name: save_stamp
UPDATE partitions SET last_stamp = ?3 WHERE leaderboard = ?1 AND partition = ?2;

-- name: known_events
SELECT json_group_array(json_array(given.column1, points, subscore, played_at, boards, only_periods))
FROM ({rows}) AS given CROSS JOIN events
WHERE leaderboard = ? AND partition = ? AND identity = given.column2;

-- name: insert_events
WITH given AS ({rows})
INSERT OR FAIL INTO events
    (leaderboard, partition, identity, points, subscore, played_at, boards, only_periods)
SELECT ?, ?, column2, column3, column4, column5, column6, column7
FROM given WHERE column2 IS NOT NULL
ON CONFLICT DO UPDATE SET boards = excluded.boards;

-- name: events_after
SELECT
    max(identity),
    CAST(group_concat(identity, x'fe') FILTER (WHERE counted) AS BLOB),
    json_group_array(json_array(points, subscore, played_at)) FILTER (WHERE counted)
FROM (
    SELECT *, instr(',' || boards || ',', ',' || ?4 || ',') AS counted FROM events
    WHERE leaderboard = ?1 AND partition = ?2 AND identity > ?3 ORDER BY identity LIMIT ?5
);

-- name: standings_of
SELECT
    CAST(group_concat(player, x'ff') AS BLOB),
    CAST(group_concat(prefix, '') AS BLOB),
    CAST(group_concat(match, x'ff') AS BLOB),
    group_concat(moved, '')
FROM ({rows}) AS given CROSS JOIN standings
WHERE board = ? AND partition = ? AND player = given.column2;

-- name: save_standings
WITH given AS ({rows})
INSERT OR FAIL INTO standings (board, partition, player, prefix, match, moved)
SELECT ?, ?, column2, column3, column4, column5 FROM given WHERE column2 IS NOT NULL
ON CONFLICT DO UPDATE SET prefix = excluded.prefix, match = excluded.match, moved = excluded.moved;

-- name: standings_after
SELECT CAST(group_concat(player, x'ff') AS BLOB), CAST(group_concat(prefix, '') AS BLOB)
FROM (
    SELECT player, prefix FROM standings
    WHERE board = ? AND partition = ? AND player > ? ORDER BY player LIMIT ?
);

-- name: sort_standings
CREATE TEMP TABLE ranked AS
SELECT player, prefix, match, moved FROM standings WHERE board = ? ORDER BY prefix, player;

-- name: ranked_after
SELECT
    CAST(group_concat(player, x'ff') AS BLOB),
    CAST(group_concat(prefix, '') AS BLOB),
    CAST(group_concat(match, x'ff') AS BLOB),
    group_concat(moved, '')
FROM (SELECT * FROM ranked WHERE rowid > ? ORDER BY rowid LIMIT ?);

-- name: count_players
SELECT coalesce(sum(players), 0) FROM heads WHERE board = ?;

-- name: append_backlog
INSERT INTO backlog (rows) VALUES (?);

-- name: backlog
SELECT rows FROM backlog ORDER BY id;

-- name: last_backlog_id
SELECT max(id) FROM backlog;

-- name: trim_backlog
DELETE FROM backlog WHERE id <= ?;

-- name: head
SELECT cursor FROM heads WHERE board = ? AND partition = ?;

-- name: heads
SELECT partition, cursor FROM heads WHERE board = ?;

-- name: save_head
INSERT INTO heads (board, partition, cursor, players, tick) VALUES (?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET
    cursor = excluded.cursor, players = players + excluded.players, tick = excluded.tick;

-- name: insert_batch
INSERT INTO batches (board, partition, previous, cursor, tick, changes) VALUES (?, ?, ?, ?, ?, ?);

-- name: batches_from
SELECT previous, cursor, changes FROM batches
WHERE board = ? AND partition = ? AND previous >= ? ORDER BY previous;

-- name: has_first_batch
SELECT 1 FROM batches WHERE board = ? AND partition = ? AND previous = ?;

-- name: prune_batches
DELETE FROM batches WHERE rowid IN (
    SELECT rowid FROM batches
    WHERE tick <= ? AND board NOT IN (SELECT value FROM json_each(?)) LIMIT ?
);
