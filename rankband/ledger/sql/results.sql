-- name: last_notice
SELECT max(number) FROM notices;

-- name: insert_notice
INSERT INTO notices (number, id, leaderboard, period, region, revision, made_at)
VALUES (?, ?, ?, ?, ?, ?, ?);

-- name: notice_columns
number, notices.id, name, period, region, revision, made_at;

-- name: named_notices
notices JOIN leaderboards ON leaderboards.id = leaderboard;

-- name: notices_after
SELECT {notice_columns} FROM {named_notices}
WHERE number > ? AND name IS NOT NULL ORDER BY number LIMIT ?;

-- name: notices_of_leaderboard_after
SELECT {notice_columns} FROM {named_notices}
WHERE leaderboard = ? AND number > ? AND name IS NOT NULL ORDER BY number LIMIT ?;

-- name: notice_with_id
SELECT {notice_columns} FROM {named_notices} WHERE notices.id = ? AND name IS NOT NULL LIMIT 1;

-- name: delete_notices
-- The last of all stays, so that its number is not given again.
DELETE FROM notices WHERE number IN (
    SELECT number FROM notices
    WHERE leaderboard = ? AND number < (SELECT max(number) FROM notices) LIMIT ?
);

-- name: insert_revision
INSERT INTO revisions (board, revision, archive) VALUES (?, ?, ?)
ON CONFLICT (board, revision) DO UPDATE SET archive = excluded.archive;

-- name: revision
SELECT archive FROM revisions WHERE board = ? AND revision = ?;

-- name: delete_revisions
DELETE FROM revisions WHERE board = ?;

-- name: webhooks
SELECT id, url, secret, leaderboards, created_at FROM webhooks ORDER BY created_at, id;

-- name: insert_webhook
INSERT INTO webhooks (id, url, secret, leaderboards, created_at) VALUES (?, ?, ?, ?, ?)
ON CONFLICT (id) DO NOTHING;

-- name: delete_webhook
DELETE FROM webhooks WHERE id = ?;

-- name: webhooks_with_work
SELECT id, url, secret, leaderboards, created_at FROM webhooks
WHERE (SELECT min(due_at) FROM deliveries WHERE webhook = id) <= ?;

-- name: webhook_states
SELECT webhook, count(due_at), count(*) - count(due_at),
    count(CASE WHEN attempts > 0 THEN due_at END), max(problem)
FROM deliveries WHERE webhook IN (SELECT id FROM webhooks) GROUP BY webhook;

-- name: queue_deliveries
-- The condition on the webhook also lets SQLite tell the conflict clause from a join's.
INSERT INTO deliveries (notice, webhook, due_at)
SELECT given.*, id, CAST(?3 AS BIGINT) FROM ({given_ids}) AS given, webhooks WHERE id = ?2
ON CONFLICT (webhook, notice) DO UPDATE SET attempts = 0, due_at = excluded.due_at;

-- name: queue_for_webhooks
INSERT INTO deliveries (webhook, notice, due_at)
SELECT id, CAST(?2 AS BIGINT), CAST(0 AS BIGINT) FROM webhooks WHERE id IN ({given_texts});

-- name: deliveries_after
SELECT notice FROM deliveries WHERE webhook = ? AND notice > ? ORDER BY notice LIMIT ?;

-- name: due_deliveries
-- A notice of a deleted leaderboard comes without a name.
SELECT attempts, notice, notices.id, name, period, region, revision, made_at
FROM (
    SELECT notice, attempts FROM deliveries WHERE webhook = ? AND due_at <= ?
    ORDER BY due_at, notice LIMIT ?
) AS due
LEFT JOIN notices ON number = notice LEFT JOIN leaderboards ON leaderboards.id = leaderboard
ORDER BY notice;

-- name: postpone_deliveries
UPDATE deliveries SET attempts = attempts + 1, due_at = ?3, problem = ?4
WHERE webhook = ?2 AND notice IN ({given_ids});

-- name: finish_deliveries
DELETE FROM deliveries WHERE webhook = ?2 AND notice IN ({given_ids});

-- name: delete_deliveries
DELETE FROM deliveries
WHERE webhook = ?1 AND notice IN (SELECT notice FROM deliveries WHERE webhook = ?1 LIMIT ?2);
