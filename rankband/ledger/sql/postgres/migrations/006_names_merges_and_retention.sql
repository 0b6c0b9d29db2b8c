ALTER TABLE profiles ADD COLUMN search_name bytea;
CREATE INDEX profiles_by_name ON profiles (search_name, player);

CREATE TABLE merges (player bytea PRIMARY KEY, account bytea NOT NULL);
CREATE INDEX merges_by_account ON merges (account);

CREATE TABLE event_files (
    leaderboard bigint NOT NULL,
    partition integer NOT NULL,
    name text COLLATE "C" NOT NULL,
    first_identity bytea NOT NULL,
    last_identity bytea NOT NULL,
    periods text NOT NULL,
    gap_after bytea NOT NULL,
    gap_through bytea NOT NULL,
    PRIMARY KEY (leaderboard, partition, name)
);
CREATE INDEX event_files_with_gaps ON event_files (leaderboard) WHERE gap_after < gap_through;
