-- name: next_tick
UPDATE feed SET tick = tick + 1 RETURNING tick;

-- name: tick
SELECT tick FROM feed;

-- name: leaderboards_since
SELECT id, name, incarnation, rules FROM leaderboards WHERE tick > ?;

-- name: boards_since
SELECT id, leaderboard, period FROM boards WHERE tick > ?;

-- name: heads_since
SELECT board, partition, cursor FROM heads WHERE tick > ?;

-- name: keys_since
SELECT id, name, role, digest, created_at FROM api_keys WHERE tick > ?;

-- name: leaderboard_named
SELECT id, rules FROM leaderboards WHERE name = ?;

-- name: insert_leaderboard
INSERT INTO leaderboards (name, incarnation, rules, created_at, tick) VALUES (?, ?, ?, ?, ?)
RETURNING id;

-- name: insert_partition
INSERT INTO partitions (leaderboard, partition) VALUES (?, ?);

-- name: save_rules
UPDATE leaderboards SET rules = ?2, tick = ?3 WHERE id = ?1;

-- name: has_scores
SELECT 1 FROM boards JOIN heads ON heads.board = boards.id WHERE leaderboard = ? LIMIT 1;

-- name: mark_deleted
UPDATE leaderboards SET name = NULL, rules = '{}', tick = ?2 WHERE id = ?1;

-- name: delete_partitions
DELETE FROM partitions WHERE leaderboard = ?;

-- name: board_of_period
SELECT id FROM boards WHERE leaderboard = ? AND period = ? AND region = '';

-- name: insert_board
INSERT INTO boards (leaderboard, period, tick) VALUES (?, ?, ?) RETURNING id;

-- name: edges
SELECT edges FROM boards WHERE id = ?;

-- name: save_edges
UPDATE boards SET edges = ?2 WHERE id = ?1;

-- name: purge_events
DELETE FROM events WHERE leaderboard = ?1 AND (partition, identity) IN (
    SELECT partition, identity FROM events WHERE leaderboard = ?1 LIMIT ?2
);

-- name: purge_standings
DELETE FROM standings WHERE board = ?1 AND (partition, player) IN (
    SELECT partition, player FROM standings WHERE board = ?1 LIMIT ?2
);

-- name: delete_heads
DELETE FROM heads WHERE board = ?;

-- name: delete_board
DELETE FROM boards WHERE id = ?;

-- name: save_key
INSERT INTO api_keys (id, name, role, digest, created_at, tick) VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET
    digest = excluded.digest, created_at = excluded.created_at, tick = excluded.tick
WHERE digest IS NOT excluded.digest;

-- name: revoke_key
UPDATE api_keys SET digest = NULL, tick = ?2 WHERE id = ?1 AND digest IS NOT NULL RETURNING id;
