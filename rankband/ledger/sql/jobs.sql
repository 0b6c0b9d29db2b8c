-- name: insert_job
INSERT INTO jobs (board, kind, request, tick) VALUES (?, ?, ?, ?) RETURNING id;

-- name: next_jobs
SELECT min(id), board, kind, request FROM jobs WHERE status IS NULL GROUP BY board ORDER BY 1;

-- name: finish_job
UPDATE jobs SET status = ?2, result = ?3, tick = ?4 WHERE id = ?1 AND status IS NULL;

-- name: job_result
SELECT status, result FROM jobs WHERE id = ?;

-- name: prune_jobs
DELETE FROM jobs WHERE status IS NOT NULL AND tick <= ?;
