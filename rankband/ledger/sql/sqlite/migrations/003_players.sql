-- `counts` in events is now a sum of rankband.model.settle.COUNTS and FLAGGED.

-- Text is UTF-8 in blobs, as ids are.
CREATE TABLE profiles (
    player BLOB PRIMARY KEY,
    display_name BLOB NOT NULL,
    avatar_url BLOB NOT NULL,
    region BLOB NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE friendships (
    player BLOB NOT NULL,
    friend BLOB NOT NULL,
    PRIMARY KEY (player, friend)
) STRICT, WITHOUT ROWID;
CREATE INDEX friendships_by_friend ON friendships (friend);

-- Whose cached names routers must forget: ids with ff between. NULL means all that they have cached.
CREATE TABLE notices (tick INTEGER PRIMARY KEY, players BLOB) STRICT;

-- Bans, and what is left of erased players and events: see marks.py.
CREATE TABLE mark_keys (key BLOB PRIMARY KEY) STRICT;
CREATE TABLE marks (
    digest BLOB NOT NULL,
    kind TEXT NOT NULL,
    -- The incarnation of the one leaderboard that it is for, or empty for all.
    scope BLOB NOT NULL,
    made_at INTEGER NOT NULL,
    -- Of a ban, until its player is erased.
    player BLOB,
    reason BLOB,
    PRIMARY KEY (digest, kind, scope)
) STRICT, WITHOUT ROWID;
CREATE INDEX bans_by_player ON marks (player, scope) WHERE player IS NOT NULL;

CREATE TABLE audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    made_at INTEGER NOT NULL,
    key_id TEXT NOT NULL,
    key_name TEXT NOT NULL,
    action TEXT NOT NULL,
    leaderboard BLOB NOT NULL,
    player BLOB NOT NULL,
    -- JSON: the rest of the request.
    details TEXT NOT NULL,
    -- A gRPC status name; empty until the call ends.
    outcome TEXT NOT NULL
) STRICT;
CREATE INDEX audit_by_player ON audit (player, id);
