-- {rows} stands for a VALUES list, whose padding rows are NULL.
-- Reads of many rows return them packed into one; see SqliteTransaction for why.

-- name: for_update
;

-- name: packed
;

-- name: unpacked
;

-- name: given_texts
{given_ids};

-- name: given_ids
SELECT value FROM json_each(?1);

-- name: head_tick
(SELECT tick FROM feed);

-- name: save_stamp
UPDATE partitions SET last_stamp = ?3 WHERE leaderboard = ?1 AND partition = ?2;

-- name: insert_batch
INSERT INTO batches (board, partition, previous, cursor, changes, tick)
VALUES (?, ?, ?, ?, ?, {head_tick});

-- name: delete_standing
DELETE FROM standings WHERE board = ? AND partition = ? AND player = ?;

-- name: feed_state
SELECT 0, tick, tick FROM feed;

-- name: heads_since
SELECT board, partition, cursor, players FROM heads WHERE tick > ?;

-- name: known_events
SELECT json_group_array(json_array(
    given.rowid - 1, points, subscore, played_at, boards, only_periods,
    region, hex(metadata), counts, hex(group_names)
))
FROM carray(?) AS given CROSS JOIN events
WHERE leaderboard = ? AND partition = ? AND identity = given.value;

-- name: insert_events
WITH given AS ({rows})
INSERT OR FAIL INTO events (
    leaderboard, partition, identity, points, subscore, played_at, boards, only_periods,
    region, metadata, counts, group_names
)
SELECT
    ?, ?, column1, column2, column3, column4, column5, column6,
    column7, CAST(column8 AS TEXT), column9, column10
FROM given WHERE column1 IS NOT NULL
ON CONFLICT DO UPDATE SET points = excluded.points, boards = excluded.boards, counts = excluded.counts;

-- name: events_after
SELECT
    max(identity),
    CAST(group_concat(identity, x'fe') FILTER (WHERE counted) AS BLOB),
    json_group_array(json_array(points, subscore, played_at)) FILTER (WHERE counted),
    CAST(group_concat(group_names || x'fe', '') FILTER (WHERE counted) AS BLOB)
FROM (
    SELECT *, counts & 1 AND instr(',' || boards || ',', ?4) AS counted FROM events
    WHERE leaderboard = ?1 AND partition = ?2 AND identity > ?3 ORDER BY identity LIMIT ?5
);

-- name: packed_standings
CAST(group_concat(player, x'ff') AS BLOB),
CAST(group_concat(prefix, '') AS BLOB),
CAST(group_concat(match, x'ff') AS BLOB),
group_concat(moved, '');

-- name: standings_of
SELECT {packed_standings} FROM carray(?) AS given CROSS JOIN standings
WHERE board = ? AND partition = ? AND player = given.value;

-- name: save_standings
WITH given AS ({rows})
INSERT OR FAIL INTO standings (board, partition, player, prefix, match, moved)
SELECT ?, ?, column1, column2, column3, column4 FROM given WHERE column1 IS NOT NULL
ON CONFLICT DO UPDATE SET prefix = excluded.prefix, match = excluded.match, moved = excluded.moved;

-- name: standings_after
SELECT CAST(group_concat(player, x'ff') AS BLOB), CAST(group_concat(prefix, '') AS BLOB)
FROM (
    SELECT player, prefix FROM standings
    WHERE board = ? AND partition = ? AND player > ? ORDER BY player LIMIT ?
);

-- name: league_rows_of
SELECT name, content FROM carray(?) AS given CROSS JOIN league_rows
WHERE leaderboard = ? AND partition = ? AND name = given.value;

-- name: save_league_rows
WITH given AS ({rows})
INSERT OR FAIL INTO league_rows SELECT ?, ?, column1, column2 FROM given WHERE column1 IS NOT NULL
ON CONFLICT DO UPDATE SET content = excluded.content;

-- name: sort_standings
CREATE TEMP TABLE ranked AS
SELECT player, prefix, match, moved FROM standings
WHERE board = ? AND prefix >= ? AND prefix < ? ORDER BY prefix, player;

-- name: ranked_after
SELECT {packed_standings} FROM (SELECT * FROM ranked WHERE rowid > ? ORDER BY rowid LIMIT ?);

-- name: row_place
rowid;

-- name: listed_places
json_group_array(place);

-- name: is_old_batch
tick <= ?2;

-- name: prune_batches
DELETE FROM batches WHERE rowid IN ({given_ids}) AND +{is_old_batch};

-- name: metadata_bytes
CAST(metadata AS BLOB);

-- name: marks_of
SELECT json_group_array(json_array(given.rowid - 1, kind, hex(scope), made_at))
FROM carray(?) AS given CROSS JOIN marks WHERE digest = given.value;

-- name: profiles_of
SELECT CAST(
    group_concat(player || x'ff' || display_name || x'ff' || avatar_url || x'ff' || region, x'ff')
    AS BLOB
)
FROM carray(?) AS given CROSS JOIN profiles WHERE player = given.value;

-- name: touch_profiles
INSERT OR IGNORE INTO profiles SELECT value, x'', x'', x'', x'' FROM carray(?);

-- name: update_profiles
UPDATE profiles SET
    display_name = coalesce(column2, display_name),
    avatar_url = coalesce(column3, avatar_url),
    region = coalesce(column4, region),
    search_name = coalesce(column5, search_name)
FROM ({rows}) AS given WHERE player = given.column1;

-- name: delete_friendships
DELETE FROM friendships WHERE player IN carray(?);

-- name: insert_friendships
WITH given AS ({rows})
INSERT OR IGNORE INTO friendships SELECT column1, column2 FROM given WHERE column1 IS NOT NULL;

-- name: checkpoint
PRAGMA wal_checkpoint(PASSIVE);

-- name: empty_the_log
PRAGMA wal_checkpoint(TRUNCATE);

-- name: append_backlog
INSERT INTO backlog (rows) VALUES (?) RETURNING id;

-- name: backlog
SELECT id, rows FROM backlog ORDER BY id;

-- name: trim_backlog
DELETE FROM backlog WHERE id <= ?;

-- name: whole_boards
SELECT
    {board_columns}, starts_at, edges, planned_players
FROM boards WHERE leaderboard = ? ORDER BY id;

-- name: whole_plans
SELECT kind, region, period_start, made_at, by_operator, edges, players FROM plans
WHERE leaderboard = ?;

-- name: heads_of_leaderboard
SELECT board, cursor, players FROM boards JOIN heads ON board = id
WHERE leaderboard = ? AND partition = ?;

-- name: whole_events
SELECT {event_columns} FROM events
WHERE leaderboard = ? AND partition = ? AND identity > ? ORDER BY identity LIMIT ?;

-- name: whole_standings
SELECT player, prefix, match, moved FROM standings
WHERE board = ? AND partition = ? AND player > ? ORDER BY player LIMIT ?;

-- name: whole_notices
SELECT number, id, leaderboard, period, region, revision, made_at FROM notices ORDER BY number;

-- name: whole_revisions
SELECT board, revision, archive FROM revisions;

-- name: whole_deliveries
SELECT webhook, notice, attempts, due_at, problem FROM deliveries;

-- name: whole_league_rows
SELECT name, content FROM league_rows
WHERE leaderboard = ? AND partition = ? AND name > ? ORDER BY name LIMIT ?;

-- name: whole_profiles
SELECT player, display_name, avatar_url, region FROM profiles
WHERE player > ? ORDER BY player LIMIT ?;

-- name: whole_merges
SELECT player, account FROM merges WHERE player > ? ORDER BY player LIMIT ?;

-- name: whole_marks
SELECT digest, kind, scope, made_at, player, reason FROM marks
WHERE (digest, kind, scope) > (?, ?, ?) ORDER BY digest, kind, scope LIMIT ?;

-- name: whole_friendships
SELECT player, friend FROM friendships
WHERE (player, friend) > (?, ?) ORDER BY player, friend LIMIT ?;

-- name: whole_audit
SELECT {audit_columns} FROM audit WHERE id > ? ORDER BY id LIMIT ?;
