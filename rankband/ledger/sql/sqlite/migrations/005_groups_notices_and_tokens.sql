-- The groups that an event counts in: see rankband.model.events.
ALTER TABLE events ADD COLUMN group_names BLOB NOT NULL DEFAULT x'';

-- JSON: a rankband.model.rules.Amendments.
ALTER TABLE leaderboards ADD COLUMN amendments TEXT NOT NULL DEFAULT '{}';

-- Who sits in which cohort, and how each cohort ended: see rankband/ledger/leagues/rows.py.
CREATE TABLE league_rows (
    leaderboard INTEGER NOT NULL,
    partition INTEGER NOT NULL,
    name BLOB NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (leaderboard, partition, name)
) STRICT, WITHOUT ROWID;

ALTER TABLE notices RENAME TO invalidations;

-- Each freeze and revision: see rankband/ledger/results/notices.py.
CREATE TABLE notices (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    leaderboard INTEGER NOT NULL,
    period TEXT NOT NULL,
    region TEXT NOT NULL,
    revision INTEGER NOT NULL,
    made_at INTEGER NOT NULL
) STRICT;
CREATE INDEX notices_by_leaderboard ON notices (leaderboard, number);
CREATE INDEX notices_by_id ON notices (id);

-- The earlier revisions of frozen boards, for as long as their files are kept.
CREATE TABLE revisions (
    board INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    archive TEXT,
    PRIMARY KEY (board, revision)
) STRICT, WITHOUT ROWID;

CREATE TABLE webhooks (
    id TEXT PRIMARY KEY,
    url TEXT NOT NULL,
    secret TEXT NOT NULL,
    -- JSON, as for keys.
    leaderboards TEXT NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;

-- The notices that a webhook has yet to take.
CREATE TABLE deliveries (
    webhook TEXT NOT NULL,
    notice INTEGER NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    -- NULL once it has been given up.
    due_at INTEGER,
    problem TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (webhook, notice)
) STRICT, WITHOUT ROWID;
CREATE INDEX deliveries_by_time ON deliveries (webhook, due_at, notice);

ALTER TABLE api_keys ADD COLUMN expires_at INTEGER;
-- Signs the key's player tokens.
ALTER TABLE api_keys ADD COLUMN signing_key BLOB NOT NULL DEFAULT x'';
UPDATE api_keys SET signing_key = randomblob(32);

-- Players who were erased so lately that a token of theirs may not have expired. Digests as in marks.
CREATE TABLE erasures (
    digest BLOB PRIMARY KEY,
    made_at INTEGER NOT NULL,
    tick INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX erasures_by_tick ON erasures (tick);

-- Those that are FLAGGED, and neither COUNTS nor REVIEWED: see rankband.model.events.
CREATE INDEX events_to_review ON events (leaderboard, played_at, identity) WHERE counts & 11 = 2;
