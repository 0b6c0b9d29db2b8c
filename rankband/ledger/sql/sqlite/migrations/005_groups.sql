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
