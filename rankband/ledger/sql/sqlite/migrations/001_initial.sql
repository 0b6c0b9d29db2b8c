-- Ids of players and matches are UTF-8 blobs, so that they sort as Redis sorts them.
-- Times are microseconds since 1970, UTC.

-- Rises with every write. Rows that routers follow carry the tick that last changed them.
CREATE TABLE feed (tick INTEGER NOT NULL) STRICT;
INSERT INTO feed VALUES (0);

-- When the ledger last took a write, to the second, and the gaps in that. See outages.py.
CREATE TABLE pulse (alive_at INTEGER) STRICT;
INSERT INTO pulse VALUES (NULL);
CREATE TABLE outages (down_at INTEGER NOT NULL, up_at INTEGER NOT NULL) STRICT;

CREATE TABLE leaderboards (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- NULL once deleted: the name is free at once, and the row tells the routers.
    name TEXT UNIQUE,
    incarnation BLOB NOT NULL,
    -- A rankband.v1.Leaderboard, as JSON. NULL once all that was deleted has been removed.
    rules TEXT,
    created_at INTEGER NOT NULL,
    -- JSON: [season, its start] for each season that a rollover began.
    rollovers TEXT NOT NULL DEFAULT '[]',
    tick INTEGER NOT NULL
) STRICT;
CREATE INDEX leaderboards_by_tick ON leaderboards (tick);

-- The row that a commit locks.
CREATE TABLE partitions (
    leaderboard INTEGER NOT NULL,
    partition INTEGER NOT NULL,
    last_stamp INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (leaderboard, partition)
) STRICT, WITHOUT ROWID;

CREATE TABLE boards (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    leaderboard INTEGER NOT NULL,
    period TEXT NOT NULL,
    region TEXT NOT NULL DEFAULT '',
    kind TEXT NOT NULL,
    starts_at INTEGER NOT NULL,
    -- See rankband.model.boards.State.
    state TEXT NOT NULL,
    revision INTEGER NOT NULL DEFAULT 0,
    -- JSON: the files that hold it once it is frozen.
    archive TEXT,
    -- The last edges chosen, joined, and for how many players, so that bands outlive the topology.
    edges BLOB NOT NULL,
    planned_players INTEGER NOT NULL,
    tick INTEGER NOT NULL,
    UNIQUE (leaderboard, period, region)
) STRICT;
CREATE INDEX boards_by_tick ON boards (tick);
CREATE INDEX boards_by_start ON boards (leaderboard, starts_at);
CREATE INDEX boards_in_use ON boards (leaderboard) WHERE state != 'frozen';

-- The edges that the next boards of a kind start with.
CREATE TABLE plans (
    leaderboard INTEGER NOT NULL,
    kind TEXT NOT NULL,
    region TEXT NOT NULL DEFAULT '',
    -- The start of the period that it was made from; the edges' times are in that period.
    period_start INTEGER NOT NULL,
    made_at INTEGER NOT NULL,
    by_operator INTEGER NOT NULL,
    edges BLOB NOT NULL,
    players INTEGER NOT NULL,
    PRIMARY KEY (leaderboard, kind, region)
) STRICT;

-- The cursor of the last change batch. There is no row before the first, or after freezing.
CREATE TABLE heads (
    board INTEGER NOT NULL,
    partition INTEGER NOT NULL,
    cursor BLOB NOT NULL,
    players INTEGER NOT NULL,
    tick INTEGER NOT NULL,
    PRIMARY KEY (board, partition)
) STRICT, WITHOUT ROWID;
CREATE INDEX heads_by_tick ON heads (tick);

CREATE TABLE events (
    leaderboard INTEGER NOT NULL,
    partition INTEGER NOT NULL,
    -- The player id, the byte ff, the match id. UTF-8 never holds that byte.
    identity BLOB NOT NULL,
    points INTEGER NOT NULL,
    subscore INTEGER NOT NULL,
    played_at INTEGER NOT NULL,
    -- The ids of the boards it counted on, with commas between.
    boards TEXT NOT NULL,
    only_periods TEXT NOT NULL,
    region TEXT NOT NULL DEFAULT '',
    metadata TEXT NOT NULL DEFAULT '',
    counts INTEGER NOT NULL DEFAULT 1,
    PRIMARY KEY (leaderboard, partition, identity)
) STRICT, WITHOUT ROWID;

CREATE TABLE standings (
    board INTEGER NOT NULL,
    partition INTEGER NOT NULL,
    player BLOB NOT NULL,
    -- Score, subscore and time, as rankband.model.keys encodes them.
    prefix BLOB NOT NULL,
    match BLOB NOT NULL,
    moved INTEGER NOT NULL,
    PRIMARY KEY (board, partition, player)
) STRICT, WITHOUT ROWID;

-- Rows of events and standings that are yet to be merged into them: see backlog.py.
CREATE TABLE backlog (id INTEGER PRIMARY KEY AUTOINCREMENT, rows BLOB NOT NULL) STRICT;

-- Recent change batches, for nodes that missed some.
CREATE TABLE batches (
    board INTEGER NOT NULL,
    partition INTEGER NOT NULL,
    previous BLOB NOT NULL,
    cursor BLOB NOT NULL,
    tick INTEGER NOT NULL,
    -- MessagePack: [keys removed, keys added].
    changes BLOB NOT NULL,
    UNIQUE (board, partition, previous)
) STRICT;
CREATE INDEX batches_by_tick ON batches (tick);

CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    role INTEGER NOT NULL,
    -- SHA-256 of the secret; NULL once revoked.
    digest BLOB,
    created_at INTEGER NOT NULL,
    tick INTEGER NOT NULL
) STRICT;

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    board INTEGER NOT NULL,
    -- See JobKind. The request and the result are messages of AdminService.
    kind TEXT NOT NULL,
    request BLOB NOT NULL,
    -- NULL until it ends; then a gRPC status name, with the reply or the error's text.
    status TEXT,
    result BLOB,
    tick INTEGER NOT NULL
) STRICT;
