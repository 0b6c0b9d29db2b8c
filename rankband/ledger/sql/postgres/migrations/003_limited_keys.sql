ALTER TABLE api_keys ADD COLUMN leaderboards text NOT NULL DEFAULT '[]';
