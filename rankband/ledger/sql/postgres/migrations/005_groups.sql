ALTER TABLE events ADD COLUMN group_names bytea NOT NULL DEFAULT '';
ALTER TABLE leaderboards ADD COLUMN amendments text NOT NULL DEFAULT '{}';

CREATE TABLE league_rows (
    leaderboard bigint NOT NULL,
    partition integer NOT NULL,
    name bytea NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (leaderboard, partition, name)
) WITH (fillfactor = 80);
