-- The two statements of a commit without a lock. Each serves many commits at once.
-- An array that is cast from text is sent as a literal: see `with_literals`.

-- name: prefetch
-- ?1-2 are partitions, ?3-4 their events, ?5 digests of players, ?6-7 heads, ?8-9 their players.
-- ?3 and ?8 give a place in ?1 and ?6, counted from 1.
SELECT
    ({clock}),
    (SELECT (home_life, through) FROM suspects_copied),
    ARRAY(
        SELECT (
            SELECT (version::text, epoch, last_stamp) FROM partitions
            WHERE leaderboard = wanted AND partition = number
        )
        FROM unnest(?1::bigint[], ?2::integer[]) AS given (wanted, number)
    ),
    (
        SELECT {events_as_json}
        FROM unnest(?3::text::integer[], ?4::bytea[])
            WITH ORDINALITY AS given (place, wanted, number), LATERAL (
            SELECT * FROM events
            WHERE leaderboard = (?1)[place] AND partition = (?2)[place] AND identity = packed(wanted)
            LIMIT 1
        ) AS found
    ),
    ARRAY(
        SELECT digest FROM marks WHERE digest = ANY (?5::bytea[])
        UNION ALL
        SELECT digest FROM suspects WHERE digest = ANY (?5::bytea[])
    ),
    ARRAY(
        SELECT (SELECT cursor FROM heads WHERE board = wanted AND partition = number)
        FROM unnest(?6::bigint[], ?7::integer[]) AS given (wanted, number)
    ),
    ARRAY(
        SELECT (place, {standings_as_chunk})
        FROM unnest(?8::text::integer[], ?9::bytea[]) AS given (place, wanted), LATERAL (
            SELECT prefix, match, moved FROM standings
            WHERE board = (?6)[place] AND partition = (?7)[place] AND player = wanted LIMIT 1
        ) AS found
        GROUP BY place
    );

-- name: is_accepted
(commit = 0 OR commit IN (SELECT commit FROM accepted));

-- name: write_partitions
-- Each row names its commit. Commit 0 holds its lock. Any other is written only if its partition
-- is idle and as it was read, and that was lately: it acts on a catalog that old.
WITH accepted AS (
    SELECT DISTINCT ON (wanted, number) commit
    FROM unnest(
        ?1::integer[], ?2::bigint[], ?3::integer[], ?4::text[], ?5::bigint[], ?6::bigint[]
    ) AS given (commit, wanted, number, read_version, read_epoch, deadline), LATERAL (
        SELECT FROM partitions
        WHERE leaderboard = wanted AND partition = number
            AND version = read_version::uuid AND epoch = read_epoch
        FOR UPDATE SKIP LOCKED
    ) AS unchanged
    WHERE ({clock}) < deadline
), save_stamp AS (
    UPDATE partitions SET last_stamp = stamp, version = gen_random_uuid()
    FROM unnest(?7::integer[], ?8::bigint[], ?9::integer[], ?10::bigint[])
        AS given (commit, wanted, number, stamp)
    WHERE leaderboard = wanted AND partition = number AND {is_accepted}
), insert_events AS (
    INSERT INTO events ({whole_event})
    SELECT {packed_event} FROM unnest(
        ?11::text::integer[], ?12::text::bigint[], ?13::text::integer[], ?14::bytea[],
        ?15::text::bigint[], ?16::text::bigint[], ?17::text::bigint[], ?18::text::text[],
        ?19::text::text[], ?20::text::text[], ?21::bytea[], ?22::text::integer[], ?23::bytea[]
    ) AS given (commit, {whole_event})
    WHERE {is_accepted}
    {or_update_event}
), save_standings AS (
    INSERT INTO standings ({whole_standing})
    SELECT {whole_standing} FROM unnest(
        ?24::text::integer[], ?25::text::bigint[], ?26::text::integer[],
        ?27::bytea[], ?28::bytea[], ?29::bytea[], ?30::text::boolean[]::integer[]
    ) AS given (commit, {whole_standing})
    WHERE {is_accepted}
    {or_update_standing}
), delete_standing AS (
    DELETE FROM standings
    USING unnest(?31::integer[], ?32::bigint[], ?33::integer[], ?34::bytea[])
        AS given (commit, wanted, number, leaving)
    WHERE board = wanted AND partition = number AND player = leaving AND {is_accepted}
), save_head AS (
    INSERT INTO heads (board, partition, cursor, players, tick)
    SELECT board, partition, cursor, players, {head_tick}
    FROM unnest(?35::integer[], ?36::bigint[], ?37::integer[], ?38::bytea[], ?39::bigint[])
        AS given (commit, board, partition, cursor, players)
    WHERE {is_accepted}
    {or_move_head}
), insert_batch AS (
    INSERT INTO batches (board, partition, previous, cursor, changes, tick)
    SELECT board, partition, previous, cursor, changes, {head_tick} FROM unnest(
        ?40::integer[], ?41::bigint[], ?42::integer[], ?43::bytea[], ?44::bytea[], ?45::bytea[]
    ) AS given (commit, board, partition, previous, cursor, changes)
    WHERE {is_accepted}
), save_league_rows AS (
    INSERT INTO league_rows SELECT leaderboard, partition, name, content
    FROM unnest(?46::integer[], ?47::bigint[], ?48::integer[], ?49::bytea[], ?50::bytea[])
        AS given (commit, leaderboard, partition, name, content)
    WHERE {is_accepted}
    {or_update_league_row}
)
SELECT ARRAY(SELECT commit FROM accepted);

-- name: last_suspect
SELECT coalesce(max(entry_number), 0) FROM marks WHERE kind != 'erased event';

-- name: suspects_copied
SELECT home_life, through FROM suspects_copied;

-- name: suspects_after
-- From the start, if the server is no longer in life ?1.
SELECT {life}, max(entry_number), array_agg(digest) FROM (
    SELECT entry_number, digest FROM marks
    WHERE kind != 'erased event'
        AND entry_number > CASE WHEN {life} = ?1 THEN ?2::bigint ELSE 0 END
    ORDER BY entry_number LIMIT ?3
) AS page;

-- name: insert_suspects
INSERT INTO suspects SELECT unnest(?1::bytea[]) ON CONFLICT DO NOTHING;

-- name: save_suspects_copied
UPDATE suspects_copied SET home_life = ?, through = ?;
