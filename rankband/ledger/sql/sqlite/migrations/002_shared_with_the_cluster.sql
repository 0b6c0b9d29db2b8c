-- JSON: the number of the ledger server that holds each partition. Empty if the first holds all.
ALTER TABLE leaderboards ADD COLUMN servers TEXT NOT NULL DEFAULT '[]';

-- Rises whenever what a commit remembers of the catalog may have become wrong: see view.py.
ALTER TABLE partitions ADD COLUMN epoch INTEGER NOT NULL DEFAULT 0;

CREATE TABLE pulses (server INTEGER PRIMARY KEY, alive_at INTEGER NOT NULL) STRICT;
INSERT INTO pulses SELECT 0, alive_at FROM pulse WHERE alive_at IS NOT NULL;
DROP TABLE pulse;

-- The band tables and the list of nodes: see records.py. A value of NULL has been deleted.
CREATE TABLE records (name TEXT PRIMARY KEY, value BLOB, tick INTEGER NOT NULL) STRICT;
CREATE INDEX records_by_tick ON records (tick);
