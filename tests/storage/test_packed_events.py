"""How PostgreSQL stores an event's identity: exactly, in order, and in few bytes."""

from random import Random
from uuid import UUID

import pytest

from support.ledgers import Book
from support.servers import sql

LOWEST, HIGHEST = (str(UUID(int=number)).encode() for number in (0, 2**128 - 1))
# Those beside each range of bytes that a UUID can have, and those that SQL treats specially.
ODD_BYTES = b"\x00\x01 %,-./019:AF\\_`afg\xc3\xfc\xfd\xff"


def near_uuids(random, count):
    """A few UUIDs, and what is left of them after cuts and changes at every place."""
    digits = ("".join(random.choices("00009aff5", k=32)) for _ in range(3))
    uuids = [LOWEST, HIGHEST, *(str(UUID(one)).encode() for one in digits)]
    for _ in range(count):
        one, at = random.choice(uuids), random.randint(0, 36)
        odd = bytes([random.choice(ODD_BYTES)])
        yield random.choice([one, one, one[:at], one[:at] + odd, one[:at] + odd + one[at + 1 :]])


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 2, 3))])
async def test_identities_keep_their_order_and_come_back_as_they_were(opened, urls, seed):
    await opened(urls)
    ids = list(near_uuids(Random(seed), 8_000))
    given = {*ids, *(b"\xff".join(pair) for pair in zip(ids, reversed(ids), strict=True))}
    found = await sql(
        urls[0],
        "SELECT packed(one), unpacked(packed(one)) FROM unnest($1::bytea[]) AS one ORDER BY 1",
        list(given),
    )
    assert [identity for _, identity in found] == sorted(given)
    assert len({key for key, _ in found}) == len(given)


async def test_an_event_with_two_uuids_takes_at_most_180_bytes(opened, urls):
    book, random = await Book().open(await opened(urls[:1])), Random(0)
    players = [str(UUID(int=random.getrandbits(128))) for _ in range(1_000)]
    for _ in range(10):
        await book.commit(
            *((one, str(UUID(int=random.getrandbits(128))), 123_456) for one in players)
        )
    size = (
        "SELECT pg_relation_size('events') + pg_relation_size('events_pkey'), count(*) FROM events"
    )
    [(held, count)] = await sql(urls[0], size)
    assert count == 10_000
    assert held / count <= 180
