-- A bulk statement takes an array for each column. LATERAL with a LIMIT is always one index lookup
-- a row, whatever the planner believes about a table that has grown since it last looked.

-- name: for_update
FOR UPDATE;

-- name: packed
-- An event's identity is stored as this function gives it: see migration 007.
packed;

-- name: unpacked
unpacked;

-- name: given_texts
SELECT json_array_elements_text(?1::text::json);

-- name: given_ids
SELECT json_array_elements_text(?1::text::json)::bigint;

-- name: head_tick
-- A counter would have to stay locked until the commit, so that commits could not share an fsync.
pg_current_xact_id()::text::bigint;

-- name: next_transaction
pg_snapshot_xmax(pg_current_snapshot())::text::bigint;

-- name: life
(extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint;

-- name: feed_state
-- Open transactions are listed, not waited for: any database of the server may keep one for days.
SELECT
    {life},
    tick,
    {next_transaction} - 1,
    ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint),
    ARRAY({mark_keys}),
    ({last_suspect}),
    ARRAY(SELECT (server, alive_at) FROM pulses),
    current_setting('synchronous_standby_names') != ''
FROM feed;

-- name: await_standby
-- Commits an empty message. One that waits outlives its connection, so no more are added to those.
SELECT pg_logical_emit_message(true, 'rankband', ''::text) WHERE NOT EXISTS (
    SELECT FROM pg_stat_activity
    WHERE wait_event = 'SyncRep' AND query_start < now() - make_interval(secs => ?)
);

-- name: clock
SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint;

-- name: heads_since
-- Rows restored from a dump can carry ticks that this server has yet to reach.
SELECT board, partition, cursor, players FROM heads
WHERE tick > ?1 AND (?1 = 0 OR tick < {next_transaction});

-- name: heads_since_or_at
{heads_since}
UNION ALL
SELECT board, partition, cursor, players FROM heads WHERE tick = ANY (?2::bigint[]);

-- name: events_as_json
coalesce(json_agg(json_build_array(
    number - 1, points, subscore, played_at, boards, only_periods,
    region, encode(metadata, 'hex'), counts, encode(group_names, 'hex')
)), '[]')::text;

-- name: known_events
SELECT {events_as_json}
FROM unnest(?1::bytea[]) WITH ORDINALITY AS given (wanted, number), LATERAL (
    SELECT * FROM events
    WHERE leaderboard = ?2 AND partition = ?3 AND identity = packed(wanted) LIMIT 1
) AS found;

-- name: whole_event
leaderboard, partition, identity, points, subscore, played_at, boards, only_periods,
region, metadata, counts, group_names;

-- name: packed_event
leaderboard, partition, packed(identity), points, subscore, played_at, boards, only_periods,
region, metadata, counts, group_names;

-- name: or_update_event
ON CONFLICT (leaderboard, partition, identity) DO UPDATE SET
    points = excluded.points, boards = excluded.boards, counts = excluded.counts;

-- name: insert_events
INSERT INTO events ({whole_event})
SELECT {packed_event} FROM (
    SELECT ?11::bigint, ?12::integer, * FROM unnest(
        ?1::bytea[], ?2::bigint[], ?3::bigint[], ?4::bigint[], ?5::text[], ?6::text[],
        ?7::text[], ?8::bytea[], ?9::integer[], ?10::bytea[]
    )
) AS given ({whole_event})
{or_update_event};

-- name: last_identity
unpacked((array_agg(identity ORDER BY identity DESC))[1]);

-- name: events_after
SELECT
    {last_identity},
    string_agg(unpacked(identity), '\xfe' ORDER BY identity) FILTER (WHERE counted),
    coalesce(
        json_agg(json_build_array(points, subscore, played_at) ORDER BY identity)
        FILTER (WHERE counted),
        '[]'
    )::text,
    string_agg(group_names || '\xfe'::bytea, '' ORDER BY identity) FILTER (WHERE counted)
FROM (
    SELECT *, counts & 1 = 1 AND strpos(',' || boards || ',', ?4) > 0 AS counted FROM events
    WHERE leaderboard = ?1 AND partition = ?2 AND identity > packed(?3) ORDER BY identity LIMIT ?5
) AS page;

-- name: standings_as_chunk
string_agg(wanted, '\xff'), string_agg(prefix, ''), string_agg(match, '\xff'),
string_agg(moved::text, '');

-- name: standings_of
SELECT {standings_as_chunk}
FROM unnest(?1::bytea[]) AS wanted, LATERAL (
    SELECT prefix, match, moved FROM standings
    WHERE board = ?2 AND partition = ?3 AND player = wanted LIMIT 1
) AS found;

-- name: whole_standing
board, partition, player, prefix, match, moved;

-- name: or_update_standing
ON CONFLICT (board, partition, player) DO UPDATE SET
    prefix = excluded.prefix, match = excluded.match, moved = excluded.moved;

-- name: save_standings
INSERT INTO standings ({whole_standing})
SELECT ?5::bigint, ?6::integer, * FROM unnest(?1::bytea[], ?2::bytea[], ?3::bytea[], ?4::integer[])
{or_update_standing};

-- name: standings_after
SELECT string_agg(player, '\xff'), string_agg(prefix, '')
FROM (
    SELECT player, prefix FROM standings
    WHERE board = ? AND partition = ? AND player > ? ORDER BY player LIMIT ?
) AS page;

-- name: league_rows_of
SELECT wanted, content FROM unnest(?1::bytea[]) AS wanted, LATERAL (
    SELECT content FROM league_rows WHERE leaderboard = ?2 AND partition = ?3 AND name = wanted LIMIT 1
) AS found;

-- name: or_update_league_row
ON CONFLICT (leaderboard, partition, name) DO UPDATE SET content = excluded.content;

-- name: save_league_rows
INSERT INTO league_rows SELECT ?3::bigint, ?4::integer, * FROM unnest(?1::bytea[], ?2::bytea[])
{or_update_league_row};

-- name: sort_standings
SELECT player, prefix, match, moved::text FROM standings
WHERE board = ? AND prefix >= ? AND prefix < ? ORDER BY prefix, player;

-- name: row_place
ctid;

-- name: listed_places
json_agg(place)::text;

-- name: is_old_batch
(tick <= ?2 OR tick >= {next_transaction});

-- name: prune_batches
DELETE FROM batches
WHERE ctid = ANY (ARRAY(SELECT json_array_elements_text(?1::text::json)::tid)) AND {is_old_batch};

-- name: metadata_bytes
metadata;

-- name: marks_of
SELECT coalesce(json_agg(json_build_array(number - 1, kind, encode(scope, 'hex'), made_at)), '[]')::text
FROM unnest(?1::bytea[]) WITH ORDINALITY AS given (wanted, number) JOIN marks ON digest = wanted;

-- name: profiles_of
SELECT string_agg(
    player || '\xff'::bytea || display_name || '\xff'::bytea || avatar_url || '\xff'::bytea || region,
    '\xff'
)
FROM profiles WHERE player = ANY (?1::bytea[]);

-- name: touch_profiles
-- The update changes nothing, but takes the rows' locks in order.
INSERT INTO profiles SELECT unnest(?1::bytea[]), '', '', '', ''
ON CONFLICT (player) DO UPDATE SET player = excluded.player WHERE false;

-- name: update_profiles
UPDATE profiles SET
    display_name = coalesce(new_name, display_name),
    avatar_url = coalesce(new_url, avatar_url),
    region = coalesce(new_region, region),
    search_name = coalesce(new_search_name, search_name)
FROM unnest(?1::bytea[], ?2::bytea[], ?3::bytea[], ?4::bytea[], ?5::bytea[])
    AS given (wanted, new_name, new_url, new_region, new_search_name)
WHERE player = wanted;

-- name: delete_friendships
DELETE FROM friendships WHERE player = ANY (?1::bytea[]);

-- name: insert_friendships
INSERT INTO friendships SELECT * FROM unnest(?1::bytea[], ?2::bytea[]) ON CONFLICT DO NOTHING;

-- name: term
SELECT number FROM term FOR SHARE;

-- name: raise_term
UPDATE term SET number = number + 1 RETURNING number;

-- name: catch_up_term
UPDATE term SET number = ?1 WHERE number < ?1;

-- name: end_stalled_sessions
-- The server's own time-out misses a process that was paused in the middle of a message.
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND usename = current_user AND application_name = 'rankband'
    AND backend_xid IS NOT NULL AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - make_interval(secs => ?);

-- name: membership
SELECT ledger, server, servers FROM membership;

-- name: join_ledger
INSERT INTO membership VALUES (?, ?, 1);

-- name: count_servers
UPDATE membership SET servers = greatest(servers, ?);

-- name: start_time
SELECT extract(epoch FROM pg_postmaster_start_time())::text;

-- name: origin
-- Its tick of 0 keeps this record out of the feed.
SELECT
    (SELECT value FROM records WHERE name = 'origin'),
    (SELECT system_identifier FROM pg_control_system()) || '/' || current_database(),
    ({start_time}),
    pg_last_wal_receive_lsn() IS NOT NULL;

-- name: other_sessions
SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND application_name = 'rankband' AND pid != pg_backend_pid();

-- name: roles_of_other_sessions
-- A role may end only its own.
SELECT usename::text FROM pg_stat_activity
WHERE datname = current_database() AND usename != current_user AND application_name = 'rankband';

-- name: end_other_sessions
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND usename = current_user AND application_name = 'rankband';

-- name: rename_ledger
WITH forgotten AS (DELETE FROM records) UPDATE membership SET ledger = ?;

-- name: new_ids
SELECT nextval(pg_get_serial_sequence(?, 'id')) FROM generate_series(1, ?::integer);

-- name: adopt_board
INSERT INTO boards (
    id, leaderboard, kind, period, state, revision, archive,
    region, starts_at, edges, planned_players, tick
)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?);

-- name: adopt_key
INSERT INTO api_keys ({key_columns}, tick) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (id) DO NOTHING;

-- name: adopt_profiles
INSERT INTO profiles SELECT * FROM unnest(?1::bytea[], ?2::bytea[], ?3::bytea[], ?4::bytea[])
ON CONFLICT DO NOTHING;

-- name: adopt_merges
INSERT INTO merges SELECT * FROM unnest(?1::bytea[], ?2::bytea[]) ON CONFLICT DO NOTHING;

-- name: adopt_marks
INSERT INTO marks SELECT * FROM unnest(
    ?1::bytea[], ?2::text[], ?3::bytea[], ?4::bigint[], ?5::bytea[], ?6::bytea[]
)
ON CONFLICT DO NOTHING;
