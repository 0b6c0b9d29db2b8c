ALTER TABLE events ADD COLUMN group_names bytea NOT NULL DEFAULT '';
ALTER TABLE leaderboards ADD COLUMN amendments text NOT NULL DEFAULT '{}';

CREATE TABLE league_rows (
    leaderboard bigint NOT NULL,
    partition integer NOT NULL,
    name bytea NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (leaderboard, partition, name)
) WITH (fillfactor = 80);

ALTER TABLE notices RENAME TO invalidations;
ALTER INDEX notices_pkey RENAME TO invalidations_pkey;

CREATE TABLE notices (
    number bigint PRIMARY KEY,
    id text NOT NULL,
    leaderboard bigint NOT NULL,
    period text NOT NULL,
    region text NOT NULL,
    revision bigint NOT NULL,
    made_at bigint NOT NULL
);
CREATE INDEX notices_by_leaderboard ON notices (leaderboard, number);
CREATE INDEX notices_by_id ON notices (id);

CREATE TABLE revisions (
    board bigint NOT NULL,
    revision bigint NOT NULL,
    archive text,
    PRIMARY KEY (board, revision)
);

CREATE TABLE webhooks (
    id text PRIMARY KEY,
    url text NOT NULL,
    secret text NOT NULL,
    leaderboards text NOT NULL,
    created_at bigint NOT NULL
);

CREATE TABLE deliveries (
    webhook text NOT NULL,
    notice bigint NOT NULL,
    attempts bigint NOT NULL DEFAULT 0,
    due_at bigint,
    problem text NOT NULL DEFAULT '',
    PRIMARY KEY (webhook, notice)
);
CREATE INDEX deliveries_by_time ON deliveries (webhook, due_at, notice);

ALTER TABLE api_keys ADD COLUMN expires_at bigint;
ALTER TABLE api_keys ADD COLUMN signing_key bytea NOT NULL
    DEFAULT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid());

CREATE TABLE erasures (digest bytea PRIMARY KEY, made_at bigint NOT NULL, tick bigint NOT NULL);
CREATE INDEX erasures_by_tick ON erasures (tick);

CREATE INDEX events_to_review ON events (leaderboard, played_at, identity) WHERE counts & 11 = 2;
