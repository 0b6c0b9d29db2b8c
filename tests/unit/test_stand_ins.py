"""The id that takes an erased player's place among players equal in score and time."""

from itertools import combinations, product

from rankband.limits import ID_BYTES
from rankband.model.stand_ins import stand_in_between

IDS = sorted(
    "".join(letters).encode()
    for length in (1, 2, 3)
    for letters in product("\0aé\U0010ffff", repeat=length)
)
# With at least one id between them. None stands for no neighbor on that side.
NEIGHBORS = [
    (before, after)
    for (low, before), (high, after) in combinations(enumerate([None, *IDS, None]), 2)
    if high > low + 1
]


def has_room(before, after):
    """Between an id and the same id with NULs after it, there are only shorter ids."""
    return after is None or after != (before or b"").ljust(len(after), b"\0")


def test_it_sorts_between_its_neighbors_and_is_no_players_id():
    roomy = [pair for pair in NEIGHBORS if has_room(*pair)]
    assert len(roomy) == len(NEIGHBORS) - 6
    for before, after in roomy:
        stand_in = stand_in_between(before, after, "x")
        order = [one for one in (before, stand_in, after) if one]
        assert sorted(order) == order
        assert len(stand_in) > ID_BYTES


def test_without_room_it_passes_only_the_ids_that_add_nuls():
    for before, after in (pair for pair in NEIGHBORS if not has_room(*pair)):
        stand_in = stand_in_between(before, after, "x")
        passed = [one for one in IDS if after <= one < stand_in]
        assert passed == [one for one in IDS if one == after.ljust(len(one), b"\0")]
