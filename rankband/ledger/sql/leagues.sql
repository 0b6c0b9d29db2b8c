-- name: league_row_names
SELECT name FROM league_rows
WHERE leaderboard = ? AND partition = ? AND name > ? AND name < ? ORDER BY name LIMIT ?;

-- name: next_league_rows_end
SELECT name FROM (
    SELECT name FROM league_rows
    WHERE leaderboard = ? AND partition = ? AND name > ? ORDER BY name LIMIT ?
) AS page
ORDER BY name DESC LIMIT 1;

-- name: purge_league_rows
DELETE FROM league_rows WHERE leaderboard = ? AND partition = ? AND name > ? AND name <= ?;
