-- How often its events have been through a compaction.
ALTER TABLE event_files ADD COLUMN level INTEGER NOT NULL DEFAULT 0;
