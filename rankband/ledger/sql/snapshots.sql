-- name: lock_partitions
SELECT partition FROM partitions WHERE leaderboard = ? ORDER BY partition {for_update};
