-- A player's events are those whose identity lies between their id with ff, and with ff ff.

-- name: event_columns
{unpacked}(identity), CAST(points AS BIGINT), CAST(subscore AS BIGINT), played_at, boards,
only_periods, region, {metadata_bytes}, counts, group_names;

-- name: history
SELECT {event_columns} FROM events
WHERE leaderboard = ?1 AND partition = ?2 AND identity > {packed}(?3) AND identity < {packed}(?4)
    AND (played_at, identity) < (?5, {packed}(?6))
ORDER BY played_at DESC, identity DESC LIMIT ?7;

-- name: events_by_match
SELECT {event_columns} FROM events
WHERE leaderboard = ? AND partition = ? AND identity > {packed}(?) AND identity < {packed}(?)
ORDER BY identity LIMIT ?;

-- name: events_to_review
-- The condition on counts is that of an index.
SELECT {event_columns} FROM events
WHERE leaderboard = ? AND counts & 11 = 2 AND (played_at, identity) > (?, {packed}(?))
ORDER BY played_at, identity LIMIT ?;

-- name: members_between
SELECT player FROM standings
WHERE board = ? AND partition = ? AND player >= ? AND player < ? ORDER BY player LIMIT ?;

-- name: delete_batches_through
-- Up to ?5 of them: as many as start within ?4 bytes.
DELETE FROM batches WHERE board = ?1 AND partition = ?2 AND previous IN (
    SELECT previous FROM (
        SELECT previous, sum(size) OVER (ORDER BY previous) - size AS bytes_before FROM (
            SELECT previous, length(changes) AS size FROM batches
            WHERE board = ?1 AND partition = ?2 AND previous < ?3 ORDER BY previous LIMIT ?5
        ) AS sizes
    ) AS sums
    WHERE bytes_before <= ?4
);

-- name: any_profile
SELECT 1 FROM profiles LIMIT 1;

-- name: profiles_after
SELECT player, region IN ({given_keys}) AS is_there FROM profiles
WHERE player > ?2 ORDER BY player LIMIT ?3;

-- name: named_players
SELECT player FROM profiles WHERE search_name >= ? AND search_name < ?
ORDER BY search_name, player LIMIT ? OFFSET ?;

-- name: any_unindexed_name
SELECT 1 FROM profiles WHERE search_name IS NULL ORDER BY search_name LIMIT 1;

-- name: unindexed_names
SELECT player, display_name FROM profiles WHERE search_name IS NULL
ORDER BY search_name, player LIMIT ? {for_update};

-- name: delete_friends_of
DELETE FROM friendships WHERE player = ?;

-- name: delete_friend
DELETE FROM friendships
WHERE friend = ?1 AND player IN (SELECT player FROM friendships WHERE friend = ?1 LIMIT ?2);

-- name: delete_profile
DELETE FROM profiles WHERE player = ?;

-- name: insert_invalidation
INSERT INTO invalidations (tick, players) VALUES (?, ?);

-- name: invalidations_since
SELECT players FROM invalidations WHERE tick > ?;

-- name: prune_invalidations
DELETE FROM invalidations WHERE tick <= ?;

-- name: save_erasure
INSERT INTO erasures (digest, made_at, tick) VALUES (?, ?, ?)
ON CONFLICT (digest) DO UPDATE SET made_at = excluded.made_at, tick = excluded.tick;

-- name: erasures_since
SELECT digest, made_at FROM erasures WHERE tick > ?;

-- name: prune_erasures
DELETE FROM erasures WHERE made_at < ?;

-- name: mark_keys
SELECT key FROM mark_keys ORDER BY key;

-- name: insert_mark_key
INSERT INTO mark_keys VALUES (?) ON CONFLICT DO NOTHING;

-- name: save_mark
INSERT INTO marks (digest, kind, scope, made_at, player, reason) VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT (digest, kind, scope) DO UPDATE SET
    made_at = excluded.made_at, player = excluded.player, reason = excluded.reason;

-- name: delete_ban
DELETE FROM marks WHERE digest = ?1 AND kind = 'ban' AND (scope = ?2 OR ?3 = 1);

-- name: copy_bans
INSERT INTO marks (digest, kind, scope, made_at, player, reason)
SELECT ?2, kind, scope, made_at, ?3, coalesce(reason, ?4) FROM marks WHERE digest = ?1 AND kind = 'ban'
ON CONFLICT DO NOTHING;

-- name: delete_marks
DELETE FROM marks WHERE digest IN ({given_keys}) AND kind = ?2;

-- name: accounts_of
SELECT player, account FROM merges WHERE player IN ({given_keys});

-- name: guests_of
SELECT player FROM merges WHERE account = ? ORDER BY player;

-- name: insert_merge
INSERT INTO merges (player, account) VALUES (?, ?) ON CONFLICT DO NOTHING;

-- name: pass_guests_on
UPDATE merges SET account = ?2 WHERE account = ?1;

-- name: delete_merges
DELETE FROM merges WHERE account = ?;

-- name: pass_friend_on
-- Gives it to up to ?3 of those who have ?1 as a friend. `drop_friend` then takes ?1 from the same.
INSERT INTO friendships (player, friend)
SELECT player, ?2 FROM ({first_befriending}) AS first WHERE player != ?2 ON CONFLICT DO NOTHING;

-- name: first_befriending
SELECT player FROM friendships WHERE friend = ?1 ORDER BY player LIMIT ?3;

-- name: drop_friend
DELETE FROM friendships WHERE friend = ?1 AND friend != ?2 AND player IN ({first_befriending});

-- name: delete_bans_on
DELETE FROM marks WHERE player IS NOT NULL AND scope = ?;

-- name: bans_after
SELECT player, scope, made_at, reason FROM marks
WHERE player IS NOT NULL AND (player, scope) > (?, ?) ORDER BY player, scope LIMIT ?;

-- name: bans_of
SELECT player, scope, made_at, reason FROM marks WHERE player = ? ORDER BY scope;

-- name: scrub_bans
UPDATE marks SET player = NULL, reason = NULL WHERE player = ?;

-- name: insert_audit
INSERT INTO audit (made_at, key_id, key_name, action, leaderboard, player, details, outcome)
VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING id;

-- name: finish_audit
UPDATE audit SET outcome = ?2 WHERE id = ?1;

-- name: audit_columns
id, made_at, key_id, key_name, action, leaderboard, player, details, outcome;

-- name: audit_before
SELECT {audit_columns} FROM audit WHERE id < ? ORDER BY id DESC LIMIT ?;

-- name: audit_of_player_before
SELECT {audit_columns} FROM audit WHERE player = ? AND id < ? ORDER BY id DESC LIMIT ?;

-- name: scrub_audit
UPDATE audit SET player = ?2, details = '{}' WHERE player = ?1;
