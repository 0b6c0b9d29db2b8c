-- An event's identity is stored twice, in its row and in the index. `packed` makes 33 bytes of the
-- 73 of two UUIDs. It keeps the order of all identities, so that ranges and pages work as they do
-- on SQLite. What is no UUID is kept as it is, behind the greatest UUID that is not above it.
--
-- In hex digits, with a digit after each part of the player that is 1 if the next part follows:
--   8 of the player, 0 or 2, 0, and the identity
--   8 of the player, 1, 24 of the player, 0 or 2, and the identity
--   8 of the player, 1, 24 of the player, 1, 32 of the match, and the match unless it is that UUID

-- The digits of the greatest lower-case UUID that is not above `id`, or NULL.
CREATE FUNCTION uuid_floor(id bytea) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    digits text := '';
    size integer;
    run integer;
    after bytea;
BEGIN
    FOREACH size IN ARRAY ARRAY[8, 4, 4, 4, 12] LOOP
        run := least(size, length(id) - length(ltrim(id, '0123456789abcdef')));
        digits := digits || encode(substr(id, 1, run), 'escape');
        after := substr(id, run + 1, 1);
        EXIT WHEN run < size OR after != '-';
        id := substr(id, size + 2);
    END LOOP;
    IF length(digits) = 32 THEN
        RETURN digits;
    ELSIF after < '-' OR run < size AND after < '0' THEN
        digits := nullif(rtrim(digits, '0'), '');
        digits := left(digits, -1) || translate(right(digits, 1), '123456789abcdef', '0123456789abcde');
    ELSIF run < size AND after < 'a' THEN
        digits := digits || '9';
    END IF;
    RETURN rpad(digits, 32, 'f');
END $$;

CREATE FUNCTION uuid_of(digits text) RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN decode(digits::uuid::text, 'escape');

CREATE FUNCTION packed(identity bytea) RETURNS bytea LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    player text;
    match text;
BEGIN
    -- Two UUIDs. The bytes that are put between them are a dash and a 1.
    IF identity LIKE '________-____-____-____-____________\377________-____-____-____-____________'
        AND ltrim(set_byte(identity, 36, 45), '-0123456789abcdef') = ''
    THEN
        player := replace(encode(set_byte(identity, 36, 49), 'escape'), '-', '');
        IF length(player) = 65 THEN
            RETURN decode(overlay(player PLACING '1' FROM 9 FOR 0), 'hex');
        END IF;
    END IF;
    IF identity LIKE '________-____-____-____-____________\377%'
        AND ltrim(substr(identity, 1, 36), '-0123456789abcdef') = ''
    THEN
        player := replace(encode(substr(identity, 1, 36), 'escape'), '-', '');
        match := rankband.uuid_floor(substr(identity, 38));
        IF length(player) = 32 AND match IS NOT NULL THEN
            RETURN decode(overlay(player PLACING '1' FROM 9 FOR 0) || '1' || match, 'hex')
                || substr(identity, 38);
        END IF;
    END IF;
    player := rankband.uuid_floor(identity);
    IF player IS NULL THEN
        RETURN '\x0000000000'::bytea || identity;
    ELSIF substr(identity, 1, 9) != decode(left(player, 8) || '-', 'escape') THEN
        RETURN decode(left(player, 8) || '20', 'hex') || identity;
    END IF;
    RETURN decode(
        overlay(player PLACING '1' FROM 9 FOR 0)
            || CASE substr(identity, 1, 36) WHEN rankband.uuid_of(player) THEN '0' ELSE '2' END,
        'hex'
    ) || identity;
END $$;

CREATE FUNCTION unpacked(key bytea) RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN get_byte(key, 4) >> 4 != 1 THEN substr(key, 6)
    WHEN get_byte(key, 16) & 15 != 1 THEN substr(key, 18)
    ELSE uuid_of(left(overlay(encode(substr(key, 1, 17), 'hex') PLACING '' FROM 9 FOR 1), 32))
        || '\xff'::bytea
        || CASE length(key) WHEN 33 THEN uuid_of(encode(substr(key, 18), 'hex')) ELSE substr(key, 34) END
END;

-- A key of two UUIDs then fills 40 bytes. The time changes places with the points, to follow it
-- without padding. A small number takes 3 to 7 bytes as a numeric, and needs none.
DROP INDEX events_to_review;
ALTER TABLE events
    ALTER leaderboard TYPE integer,
    ALTER partition TYPE smallint,
    ALTER identity TYPE bytea USING packed(identity),
    ALTER points TYPE bigint USING played_at,
    ALTER subscore TYPE numeric,
    ALTER played_at TYPE numeric USING points,
    ALTER counts TYPE smallint;
ALTER TABLE events RENAME points TO moved;
ALTER TABLE events RENAME played_at TO points;
ALTER TABLE events RENAME moved TO played_at;
CREATE INDEX events_to_review ON events (leaderboard, played_at, identity) WHERE counts & 11 = 2;

-- By default a vacuum waits until a fifth of the rows are dead, which is three prunings, and is
-- slowed to less than a busy ledger deletes.
ALTER TABLE events SET (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_limit = 2000);
ALTER TABLE batches SET (autovacuum_vacuum_cost_limit = 2000, toast.autovacuum_vacuum_cost_limit = 2000);

ALTER TABLE event_files ADD COLUMN level integer NOT NULL DEFAULT 0;
