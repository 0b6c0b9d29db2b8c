-- name: board_columns
boards.id, leaderboard, kind, period, state, revision, archive, region;

-- name: board
SELECT {board_columns} FROM boards WHERE id = ?;

-- name: boards_with_ids
SELECT {board_columns} FROM boards WHERE id IN ({given_ids}) ORDER BY id;

-- name: boards_in_use
SELECT {board_columns} FROM boards WHERE state != 'frozen';

-- name: boards_since
SELECT {board_columns} FROM boards WHERE tick > ?;

-- name: board_in_force
SELECT {board_columns}
FROM boards JOIN leaderboards ON leaderboards.id = leaderboard
WHERE boards.id = ? AND name IS NOT NULL;

-- name: boards_in_use_of
SELECT id FROM boards WHERE leaderboard = ? AND state != 'frozen';

-- name: a_live_board_of
SELECT id FROM boards WHERE leaderboard = ? AND state != 'frozen' AND state = 'live' ORDER BY id LIMIT 1;

-- name: has_archives
SELECT 1 FROM boards WHERE leaderboard = ? AND archive IS NOT NULL LIMIT 1;

-- name: boards_before
SELECT {board_columns} FROM boards
WHERE leaderboard = ?1 AND ?2 IN ('', kind)
    AND ((starts_at, id) < (SELECT starts_at, id FROM boards WHERE id = ?3) OR ?3 = 0)
ORDER BY starts_at DESC, id DESC LIMIT ?4;

-- name: last_archived_board
SELECT {board_columns}
FROM boards JOIN leaderboards ON leaderboards.id = leaderboard
WHERE archive IS NOT NULL AND name IS NOT NULL ORDER BY boards.tick DESC LIMIT 1;

-- name: seal_periods
-- The first condition on state is that of an index.
UPDATE boards SET state = 'sealed', tick = ?3
WHERE leaderboard = ?2 AND state != 'frozen' AND state = 'live'
    AND period IN (SELECT its_name FROM ({given_slots}) AS given);

-- name: save_state
UPDATE boards SET state = ?2, revision = ?3, archive = ?4, tick = ?5 WHERE id = ?1;

-- name: edges
SELECT edges, planned_players FROM boards WHERE id = ?;

-- name: save_edges
UPDATE boards SET edges = ?2, planned_players = ?3 WHERE id = ?1;

-- name: plan
SELECT period_start, made_at, by_operator, edges, players FROM plans
WHERE leaderboard = ? AND kind = ? AND region = ?;

-- name: plans_in_slots
SELECT kind, region, period_start, made_at, by_operator, edges, players FROM plans
WHERE leaderboard = ?2 AND (kind, region) IN (SELECT its_name, its_region FROM ({given_slots}) AS given);

-- name: save_plan
INSERT INTO plans (leaderboard, kind, region, period_start, made_at, by_operator, edges, players)
VALUES (?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (leaderboard, kind, region) DO UPDATE SET
    period_start = excluded.period_start, made_at = excluded.made_at,
    by_operator = excluded.by_operator, edges = excluded.edges, players = excluded.players;

-- name: delete_board
DELETE FROM boards WHERE id = ?;

-- name: lower_stamps
UPDATE partitions SET last_stamp = ?2 WHERE leaderboard = ?1 AND last_stamp > ?2;

-- name: forget_erasure_times_after
UPDATE marks SET made_at = ?4 WHERE digest IN ({given_keys}) AND kind = ?2 AND made_at > ?3;

-- name: alive_at
SELECT alive_at FROM pulses WHERE server = ?;

-- name: save_alive_at
INSERT INTO pulses (server, alive_at) VALUES (?, ?)
ON CONFLICT (server) DO UPDATE SET alive_at = excluded.alive_at;

-- name: insert_outage
INSERT INTO outages (down_at, up_at) VALUES (?, ?);

-- name: outages_since
SELECT down_at, up_at FROM outages WHERE up_at > ? ORDER BY down_at;

-- name: forget_outages_after
DELETE FROM outages WHERE up_at > ?;

-- name: prune_outages
DELETE FROM outages WHERE up_at < ?;
