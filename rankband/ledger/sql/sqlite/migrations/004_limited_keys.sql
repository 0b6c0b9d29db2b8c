-- JSON: the names of the leaderboards that a key is limited to. Empty for no limit.
ALTER TABLE api_keys ADD COLUMN leaderboards TEXT NOT NULL DEFAULT '[]';
