-- name: lock_catalog
SELECT tick FROM feed {for_update};

-- name: next_tick
UPDATE feed SET tick = tick + 1 RETURNING tick;

-- name: tick
SELECT tick FROM feed;

-- name: leaderboard_columns
name, id, incarnation, rules, created_at, rollovers, servers, amendments;

-- name: leaderboards_since
SELECT {leaderboard_columns} FROM leaderboards WHERE tick > ?1 AND (?1 > 0 OR rules IS NOT NULL);

-- name: any_leaderboard_since
SELECT 1 FROM leaderboards WHERE tick > ? LIMIT 1;

-- name: leaderboard_named
SELECT {leaderboard_columns} FROM leaderboards WHERE name = ?;

-- name: remains
SELECT {leaderboard_columns} FROM leaderboards WHERE id = ? AND name IS NULL AND rules IS NOT NULL;

-- name: insert_leaderboard
INSERT INTO leaderboards (name, incarnation, rules, created_at, tick) VALUES (?, ?, ?, ?, ?)
RETURNING id;

-- name: insert_partitions
INSERT INTO partitions (partition, leaderboard) SELECT *, CAST(?2 AS BIGINT) FROM ({given_ids}) AS given;

-- name: save_servers
UPDATE leaderboards SET servers = ?2 WHERE id = ?1;

-- name: save_rules
UPDATE leaderboards SET rules = ?2, tick = ?3 WHERE id = ?1;

-- name: save_rollovers
UPDATE leaderboards SET rollovers = ?2, tick = ?3 WHERE id = ?1;

-- name: save_amendments
UPDATE leaderboards SET amendments = ?2, tick = ?3 WHERE id = ?1;

-- name: save_created_at
UPDATE leaderboards SET created_at = ?2 WHERE id = ?1;

-- name: mark_deleted
UPDATE leaderboards SET name = NULL, tick = ?2 WHERE id = ?1;

-- name: delete_plans
DELETE FROM plans WHERE leaderboard = ?;

-- name: mark_purged
UPDATE leaderboards SET rules = NULL, rollovers = '[]' WHERE id = ?;

-- name: key_columns
id, name, role, digest, created_at, leaderboards, expires_at, signing_key;

-- name: keys_since
SELECT {key_columns} FROM api_keys WHERE tick > ?;

-- name: save_key
INSERT INTO api_keys ({key_columns}, tick) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (id) DO UPDATE SET
    digest = excluded.digest, created_at = excluded.created_at,
    signing_key = excluded.signing_key, tick = excluded.tick
WHERE api_keys.digest IS DISTINCT FROM excluded.digest;

-- name: revoke_key
UPDATE api_keys SET digest = NULL, tick = ?2 WHERE id = ?1 AND digest IS NOT NULL;

-- name: record
SELECT tick, value FROM records WHERE name = ?;

-- name: records_since
SELECT name, tick, value FROM records WHERE tick > ?;

-- name: save_record
INSERT INTO records (name, value, tick) VALUES (?, ?, ?)
ON CONFLICT (name) DO UPDATE SET value = excluded.value, tick = excluded.tick;

-- name: swap_unannounced_record
-- The feed starts after tick 0.
INSERT INTO records (name, value, tick) VALUES (?1, ?2, 0)
ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE records.value = ?3;

-- name: prune_records
DELETE FROM records WHERE value IS NULL AND tick <= ?;
