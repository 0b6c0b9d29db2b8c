-- name: next_tick
UPDATE feed SET tick = tick + 1 RETURNING tick;

-- name: tick
SELECT tick FROM feed;

-- name: leaderboards_since
SELECT name, id, incarnation, rules, created_at, rollovers FROM leaderboards
WHERE tick > ?1 AND (?1 > 0 OR rules IS NOT NULL);

-- name: leaderboard
SELECT name, id, incarnation, rules, created_at, rollovers FROM leaderboards WHERE id = ?;

-- name: leaderboard_named
SELECT name, id, incarnation, rules, created_at, rollovers FROM leaderboards WHERE name = ?;

-- name: heads_since
SELECT board, partition, cursor, players FROM heads WHERE tick > ?;

-- name: keys_since
SELECT id, name, role, digest, created_at FROM api_keys WHERE tick > ?;

-- name: insert_leaderboard
INSERT INTO leaderboards (name, incarnation, rules, created_at, tick) VALUES (?, ?, ?, ?, ?);

-- name: insert_partition
INSERT INTO partitions (leaderboard, partition) VALUES (?, ?);

-- name: save_rules
UPDATE leaderboards SET rules = ?2, tick = ?3 WHERE id = ?1;

-- name: has_scores
SELECT 1 FROM boards
WHERE leaderboard = ? AND (archive IS NOT NULL OR id IN (SELECT board FROM heads)) LIMIT 1;

-- name: mark_deleted
UPDATE leaderboards SET name = NULL, tick = ?2 WHERE id = ?1;

-- name: delete_partitions
DELETE FROM partitions WHERE leaderboard = ?;

-- name: purge_events
DELETE FROM events WHERE leaderboard = ?1 AND (partition, identity) <= (
    SELECT partition, identity FROM (
        SELECT partition, identity FROM events WHERE leaderboard = ?1 ORDER BY 1, 2 LIMIT ?2
    )
    ORDER BY 1 DESC, 2 DESC LIMIT 1
);

-- name: delete_plans
DELETE FROM plans WHERE leaderboard = ?;

-- name: mark_purged
UPDATE leaderboards SET rules = NULL, rollovers = '[]' WHERE id = ?;

-- name: save_key
INSERT INTO api_keys (id, name, role, digest, created_at, tick) VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET
    digest = excluded.digest, created_at = excluded.created_at, tick = excluded.tick
WHERE digest IS NOT excluded.digest;

-- name: revoke_key
UPDATE api_keys SET digest = NULL, tick = ?2 WHERE id = ?1 AND digest IS NOT NULL RETURNING id;
