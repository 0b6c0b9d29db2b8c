-- The display name as a search compares it. NULL until the leader has worked it out.
ALTER TABLE profiles ADD COLUMN search_name BLOB;
CREATE INDEX profiles_by_name ON profiles (search_name, player);

-- Ids whose events go to another. Each also has a row in marks, which is where commits look.
CREATE TABLE merges (player BLOB PRIMARY KEY, account BLOB NOT NULL) STRICT, WITHOUT ROWID;
CREATE INDEX merges_by_account ON merges (account);

-- The archive's files of pruned events: see rankband/ledger/event_files.py.
CREATE TABLE event_files (
    leaderboard INTEGER NOT NULL,
    partition INTEGER NOT NULL,
    name TEXT NOT NULL,
    first_identity BLOB NOT NULL,
    last_identity BLOB NOT NULL,
    -- Those that any of its events is in, with commas between.
    periods TEXT NOT NULL,
    -- Its events in this range are in the ledger, and do not count in the file.
    gap_after BLOB NOT NULL,
    gap_through BLOB NOT NULL,
    PRIMARY KEY (leaderboard, partition, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX event_files_with_gaps ON event_files (leaderboard) WHERE gap_after < gap_through;
