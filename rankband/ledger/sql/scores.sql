-- name: lock_partition
SELECT last_stamp, epoch FROM partitions WHERE leaderboard = ? AND partition = ? {for_update};

-- name: epoch
SELECT epoch FROM partitions WHERE leaderboard = ? AND partition = ?;

-- name: fence_partitions
UPDATE partitions SET epoch = epoch + 1 WHERE leaderboard = ?1 AND partition IN (
    SELECT partition FROM partitions WHERE leaderboard = ?1 ORDER BY partition {for_update}
);

-- name: fence_partition
UPDATE partitions SET epoch = epoch + 1 WHERE leaderboard = ? AND partition = ?;

-- name: last_stamp
SELECT max(last_stamp) FROM partitions WHERE leaderboard = ?;

-- name: raise_stamps
UPDATE partitions SET last_stamp = ?2 WHERE leaderboard = ?1 AND last_stamp < ?2;

-- name: delete_partitions
DELETE FROM partitions WHERE leaderboard = ?;

-- name: heads
SELECT partition, cursor, players FROM heads WHERE board = ?;

-- name: heads_on_partition
SELECT board, cursor FROM heads WHERE board IN ({given_ids}) AND partition = ?2;

-- name: sizes
SELECT board, CAST(sum(players) AS BIGINT) FROM heads WHERE board IN ({given_ids}) GROUP BY board;

-- name: or_move_head
ON CONFLICT (board, partition) DO UPDATE SET
    cursor = excluded.cursor, players = heads.players + excluded.players, tick = excluded.tick;

-- name: save_head
INSERT INTO heads (board, partition, cursor, players, tick) VALUES (?, ?, ?, ?, {head_tick})
{or_move_head};

-- name: delete_heads
DELETE FROM heads WHERE board = ?;

-- name: batches_from
-- As many as start within ?4 bytes.
SELECT previous, cursor, changes FROM batches
WHERE board = ?1 AND partition = ?2 AND previous >= ?3 ORDER BY previous
LIMIT (
    SELECT count(*) FROM (
        SELECT sum(size) OVER (ORDER BY previous) - size AS bytes_before FROM (
            SELECT previous, length(changes) AS size FROM batches
            WHERE board = ?1 AND partition = ?2 AND previous >= ?3 ORDER BY previous LIMIT 100
        ) AS sizes
    ) AS sums
    WHERE bytes_before <= ?4
);

-- name: batches_to_prune
-- From tick ?3 on, as many as start within ?5 bytes.
SELECT max(tick), {listed_places} FROM (
    SELECT *, sum(size) OVER (ORDER BY tick ROWS UNBOUNDED PRECEDING) - size AS bytes_before FROM (
        SELECT {row_place} AS place, tick, length(changes) AS size FROM batches
        WHERE tick >= ?3 AND {is_old_batch} AND board NOT IN ({given_ids}) ORDER BY tick LIMIT ?4
    ) AS sizes
) AS sums
WHERE bytes_before <= ?5;

-- name: count_batches
SELECT count(*) FROM batches WHERE board = ? AND partition = ?;

-- name: next_standings_end
SELECT player FROM (
    SELECT player FROM standings
    WHERE board = ? AND partition = ? AND player > ? ORDER BY player LIMIT ?
) AS page
ORDER BY player DESC LIMIT 1;

-- name: purge_standings
DELETE FROM standings WHERE board = ? AND partition = ? AND player > ? AND player <= ?;

-- name: next_events_end
SELECT {unpacked}(identity) FROM (
    SELECT identity FROM events
    WHERE leaderboard = ? AND partition = ? AND identity > {packed}(?) ORDER BY identity LIMIT ?
) AS page
ORDER BY identity DESC LIMIT 1;

-- name: purge_events
DELETE FROM events
WHERE leaderboard = ? AND partition = ? AND identity > {packed}(?) AND identity <= {packed}(?);
