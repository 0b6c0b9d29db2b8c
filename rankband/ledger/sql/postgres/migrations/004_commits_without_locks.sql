-- Every commit gives its partition a new version. It is random, so that none comes round again
-- after a failover.
ALTER TABLE partitions ADD COLUMN version uuid NOT NULL DEFAULT gen_random_uuid();

-- Entries about players are added with the catalog locked, so their numbers are in commit order.
ALTER TABLE marks ADD COLUMN entry_number bigint GENERATED ALWAYS AS IDENTITY;
CREATE INDEX marks_of_players ON marks (entry_number) WHERE kind != 'erased event';

-- On the other servers: the digests of those entries, and how far the first server has been copied.
CREATE TABLE suspects (digest bytea PRIMARY KEY);
CREATE TABLE suspects_copied (home_life bigint NOT NULL, through bigint NOT NULL);
INSERT INTO suspects_copied VALUES (0, 0);
