-- name: event_file_columns
name, first_identity, last_identity, periods, gap_after, gap_through, level;

-- name: event_files_between
SELECT {event_file_columns} FROM event_files
WHERE leaderboard = ? AND partition = ? AND last_identity > ? AND first_identity < ? ORDER BY name;

-- name: event_files_with
SELECT {event_file_columns} FROM event_files
WHERE leaderboard = ? AND partition = ? AND ',' || periods || ',' LIKE '%,' || ? || ',%' ORDER BY first_identity;

-- name: event_files_at_level
SELECT {event_file_columns} FROM event_files
WHERE leaderboard = ? AND partition = ? AND level = ? ORDER BY first_identity;

-- name: event_files_with_gaps
SELECT partition, {event_file_columns} FROM event_files
WHERE leaderboard = ? AND gap_after < gap_through;

-- name: leaderboards_with_gaps
SELECT DISTINCT leaderboard FROM event_files WHERE gap_after < gap_through;

-- name: whole_event_files
SELECT {event_file_columns} FROM event_files WHERE leaderboard = ? AND partition = ?;

-- name: save_event_file
INSERT INTO event_files (leaderboard, partition, {event_file_columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (leaderboard, partition, name) DO UPDATE SET
    gap_after = excluded.gap_after, gap_through = excluded.gap_through;

-- name: delete_event_file
DELETE FROM event_files WHERE leaderboard = ? AND partition = ? AND name = ?;

-- name: delete_event_files
DELETE FROM event_files WHERE (leaderboard, partition, name) IN (
    SELECT leaderboard, partition, name FROM event_files WHERE leaderboard = ? LIMIT ?
);

-- name: insert_pruned_rows
WITH given (identity) AS ({given_keys})
INSERT INTO events (leaderboard, partition, identity, points, subscore, played_at, boards, only_periods, counts)
SELECT ?2, ?3, {packed}(identity), 0, 0, 0, '', '', 16 FROM given WHERE true ON CONFLICT DO NOTHING;

-- name: is_prunable
-- Neither a row that is PRUNED, nor an event that waits for a review.
played_at < ?4 AND counts != 16 AND counts & 11 != 2;
