-- {rows} stands for a VALUES list whose first column numbers the rows. Its padding rows are NULL.
-- Reads of many rows return them packed into one; see Transaction in sqlite.py for why.
-- The byte ff never occurs in UTF-8, so it can part ids.

-- name: lock_partition
SELECT last_stamp FROM partitions WHERE leaderboard = ? AND partition = ?;

-- name: save_stamp
UPDATE partitions SET last_stamp = ?3 WHERE leaderboard = ?1 AND partition = ?2;

-- name: known_events
SELECT json_group_array(json_array(given.column1, points, subscore, played_at, boards))
FROM ({rows}) AS given CROSS JOIN events
WHERE leaderboard = ? AND partition = ? AND identity = given.column2;

-- name: insert_events
WITH given AS ({rows})
INSERT OR FAIL INTO events (leaderboard, partition, identity, points, subscore, played_at, boards)
SELECT ?, ?, column2, column3, column4, column5, column6 FROM given WHERE column2 IS NOT NULL
-- A merge that a crash cut short is done again.
ON CONFLICT DO NOTHING;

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

-- name: count_standings
SELECT count(*) FROM standings WHERE board = ?;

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
INSERT OR REPLACE INTO heads (board, partition, cursor, tick) VALUES (?, ?, ?, ?);

-- name: insert_batch
INSERT INTO batches (board, partition, previous, cursor, tick, changes) VALUES (?, ?, ?, ?, ?, ?);

-- name: batches_from
SELECT previous, cursor, changes FROM batches
WHERE board = ? AND partition = ? AND previous >= ? ORDER BY previous;

-- name: prune_batches
DELETE FROM batches WHERE rowid IN (
    SELECT rowid FROM batches
    WHERE tick <= ? AND board NOT IN (SELECT value FROM json_each(?)) LIMIT ?
);
