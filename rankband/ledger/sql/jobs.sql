-- name: insert_jobs
INSERT INTO jobs (board, kind, request, tick) SELECT *, ?2, ?3, ?4 FROM ({given_ids}) AS given
RETURNING board, id;

-- name: waiting_jobs
SELECT id, board, kind, request, result FROM jobs WHERE status IS NULL AND id > ?
ORDER BY id LIMIT ?;

-- name: waiting_rehomes
SELECT id, board, kind, request, result FROM jobs
WHERE status IS NULL AND kind = 'rehome' AND board = 0 ORDER BY id LIMIT ?;

-- name: first_rehome_for
SELECT request FROM jobs WHERE status IS NULL AND kind = 'rehome'
    AND (board = 0 OR board IN (SELECT id FROM boards WHERE leaderboard = ?))
ORDER BY id LIMIT 1;

-- name: finish_jobs
UPDATE jobs SET status = ?2, tick = ?3, result = ?4, request = ?4
WHERE id IN ({given_ids}) AND status IS NULL;

-- name: save_problem
UPDATE jobs SET result = ?2 WHERE id = ?1 AND status IS NULL;

-- name: save_request
UPDATE jobs SET request = ?2 WHERE id = ?1 AND status IS NULL;

-- name: finish_job
-- The request goes, since it may name a player who has just been erased.
UPDATE jobs SET status = ?2, result = ?3, tick = ?4, request = ?5
WHERE id = ?1 AND status IS NULL;

-- name: fail_jobs_of_leaderboard
UPDATE jobs SET status = ?2, result = ?3, tick = ?4
WHERE status IS NULL AND board IN (SELECT id FROM boards WHERE leaderboard = ?1);

-- name: job_results
SELECT id, status, result FROM jobs WHERE id IN ({given_ids});

-- name: prune_jobs
DELETE FROM jobs WHERE status IS NOT NULL AND tick <= ?;
