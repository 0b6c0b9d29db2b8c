-- name: board
SELECT id, leaderboard, kind, period, state, revision, archive FROM boards WHERE id = ?;

-- name: board_of_period
SELECT id, leaderboard, kind, period, state, revision, archive FROM boards
WHERE leaderboard = ? AND period = ? AND region = '';

-- name: boards_in_use
SELECT id, leaderboard, kind, period, state, revision, archive FROM boards WHERE state != 'frozen';

-- name: boards_since
SELECT id, leaderboard, kind, period, state, revision, archive FROM boards WHERE tick > ?;

-- name: boards_before
SELECT
    id, leaderboard, kind, period, state, revision, archive,
    (SELECT coalesce(sum(players), 0) FROM heads WHERE board = boards.id)
FROM boards
WHERE leaderboard = ?1 AND ?2 IN ('', kind)
    AND (?3 = 0 OR (starts_at, id) < (SELECT starts_at, id FROM boards WHERE id = ?3))
ORDER BY starts_at DESC, id DESC LIMIT ?4;

-- name: last_archived_board
SELECT boards.id, leaderboard, kind, period, state, revision, archive
FROM boards JOIN leaderboards ON leaderboards.id = leaderboard
WHERE archive IS NOT NULL AND name IS NOT NULL ORDER BY boards.tick DESC LIMIT 1;

-- name: insert_board
INSERT INTO boards (leaderboard, kind, period, starts_at, state, edges, planned_players, tick)
VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING id;

-- name: save_state
UPDATE boards SET state = ?2, revision = ?3, archive = ?4, tick = ?5 WHERE id = ?1;

-- name: edges
SELECT edges, planned_players FROM boards WHERE id = ?;

-- name: save_edges
UPDATE boards SET edges = ?2, planned_players = ?3 WHERE id = ?1;

-- name: plan
SELECT period_start, made_at, by_operator, edges, players FROM plans
WHERE leaderboard = ? AND kind = ? AND region = '';

-- name: save_plan
INSERT OR REPLACE INTO plans (leaderboard, kind, period_start, made_at, by_operator, edges, players)
VALUES (?, ?, ?, ?, ?, ?, ?);

-- name: last_stamp
SELECT max(last_stamp) FROM partitions WHERE leaderboard = ?;

-- name: raise_stamps
UPDATE partitions SET last_stamp = ?2 WHERE leaderboard = ?1 AND last_stamp < ?2;

-- name: save_rollovers
UPDATE leaderboards SET rollovers = ?2, tick = ?3 WHERE id = ?1;

-- name: purge_standings
-- As a range: with IN, SQLite would scan the whole table at every step.
DELETE FROM standings WHERE board = ?1 AND (partition, player) <= (
    SELECT partition, player
    FROM (SELECT partition, player FROM standings WHERE board = ?1 ORDER BY 1, 2 LIMIT ?2)
    ORDER BY 1 DESC, 2 DESC LIMIT 1
);

-- name: delete_heads
DELETE FROM heads WHERE board = ?;

-- name: delete_board
DELETE FROM boards WHERE id = ?;

-- name: alive_at
SELECT alive_at FROM pulse;

-- name: save_alive_at
UPDATE pulse SET alive_at = ?;

-- name: insert_outage
INSERT INTO outages (down_at, up_at) VALUES (?, ?);

-- name: outages_since
SELECT down_at, up_at FROM outages WHERE up_at > ? ORDER BY down_at;

-- name: forget_outages_after
DELETE FROM outages WHERE up_at > ?;

-- name: prune_outages
DELETE FROM outages WHERE up_at < ?;
