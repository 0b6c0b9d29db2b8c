"""Players' names, avatars, regions and friends. They belong to no leaderboard."""

import json
from collections.abc import Awaitable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from rankband.ledger.database import Transaction
from rankband.ledger.jobs import JobKind, RehomeJob, insert_job
from rankband.ledger.servers import Servers
from rankband.model.events import ID_SEPARATOR
from rankband.model.names import search_name
from rankband.model.rules import Leaderboard

_FEW = 32
_ROWS_PER_WRITE = 5_000
_NAMES_PER_STEP = 1_000

# Display name, avatar URL, region.
Profile = tuple[bytes, bytes, bytes]


class ProfileChange(NamedTuple):
    """None leaves a field as it is."""

    display_name: bytes | None
    avatar_url: bytes | None
    region: bytes | None
    friends: Collection[bytes] | None


class ProfileStore:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers

    async def put(
        self, changes: Mapping[bytes, ProfileChange], now: int, no_homes_at: int | None
    ) -> list[int]:
        """Each profile changes whole. Many take several transactions, since commits may wait.

        Gives the jobs that move players to their new homes. `no_homes_at` is a tick at which no
        leaderboard had home regions.
        """
        # In order, so that two batches cannot each wait for the other.
        players, home = sorted(changes), self._servers.home
        listing = [one for one in players if changes[one].friends is not None]
        counts = await home.scan(lambda tx: tx.keyed("count_friends", listing)) if listing else []
        old_friends = dict(zip(listing, json.loads(counts[0][0]), strict=True)) if counts else {}
        some, rows, jobs = dict[bytes, ProfileChange](), 0, list[int]()
        for player in players:
            some[player] = change = changes[player]
            rows += 1 + len(change.friends or ()) + old_friends.get(player, 0)
            if rows >= _ROWS_PER_WRITE or player == players[-1]:
                jobs += await home.write(partial(write_profiles, some, now, no_homes_at))
                some, rows = {}, 0
        return jobs

    def get(self, players: list[bytes]) -> Awaitable[dict[bytes, Profile]]:
        home, read = self._servers.home, partial(read_profiles, players)
        return home.read_by_key(read) if len(players) <= _FEW else home.read(read)

    async def named(self, start: bytes, offset: int, limit: int) -> list[bytes]:
        """The players whose `search_name` begins so, in its order."""
        values = start, start + ID_SEPARATOR, limit, offset
        joined = await self._servers.home.scan(lambda tx: tx.value("players_named", *values))
        return joined.split(ID_SEPARATOR) if joined else []

    async def living_in(self, regions: Collection[str], after: bytes) -> tuple[bytes, list[bytes]]:
        """The last player of a page of profiles, if any is left, and those in the regions."""
        values = [region.encode() for region in regions], after, _ROWS_PER_WRITE
        [(last, joined)] = await self._servers.home.scan(lambda tx: tx.keyed("living_in", *values))
        return last or b"", joined.split(ID_SEPARATOR) if joined else []

    async def index_names(self) -> None:
        """Those of an earlier release, or of another ledger. SQL cannot work them out."""

        def step(tx: Transaction) -> None:
            found = tx.rows("unindexed_names", _NAMES_PER_STEP)
            flat = [v for one, name in found for v in (one, None, None, None, _searched(name))]
            tx.bulk("update_profiles", flat, 5)

        while await self._servers.home.read(lambda tx: tx.value("any_unindexed_name")):
            await self._servers.home.write(step)

    def friends_of(self, players: Sequence[bytes]) -> Awaitable[list[list[bytes]]]:
        return self._servers.home.scan(partial(read_friends, players))

    def prune_invalidations(self, through_tick: int) -> Awaitable[int]:
        return self._servers.edit(lambda tx: tx.change("prune_invalidations", through_tick))


def _searched(display_name: bytes | None) -> bytes | None:
    return display_name and search_name(display_name.decode())


def read_profiles(players: list[bytes], tx: Transaction) -> dict[bytes, Profile]:
    found: dict[bytes, Profile] = {}
    for (packed,) in tx.keyed("profiles_of", players):
        if packed:
            parts = packed.split(ID_SEPARATOR)
            profiles = zip(parts[1::4], parts[2::4], parts[3::4], strict=True)
            found.update(zip(parts[::4], profiles, strict=True))
    return found


def read_friends(players: Sequence[bytes], tx: Transaction) -> list[list[bytes]]:
    rows = tx.keyed("friends_of_each", players)
    found = {player: sorted(joined.split(ID_SEPARATOR)) for player, joined in rows if joined}
    return [found.get(player, []) for player in players]


def homes_of(leaderboard: Leaderboard, players: list[bytes], tx: Transaction) -> dict[bytes, str]:
    """Without those whose profile has none of the leaderboard's regions."""
    regions = ((one, profile[2].decode()) for one, profile in read_profiles(players, tx).items())
    return {player: region for player, region in regions if region in leaderboard.regions}


def write_profiles(
    changes: Mapping[bytes, ProfileChange], now: int, no_homes_at: int | None, tx: Transaction
) -> list[int]:
    tx.keyed("touch_profiles", list(changes))
    before = read_profiles([one for one, new in changes.items() if new.region is not None], tx)
    moved = [(one, old[2].decode()) for one, old in before.items() if old[2] != changes[one].region]
    flat = [v for one, new in changes.items() for v in (one, *new[:3], _searched(new[0]))]
    tx.bulk("update_profiles", flat, 5)
    lists = {one: new.friends for one, new in changes.items() if new.friends is not None}
    tx.keyed("delete_friendships", list(lists))
    pairs = [id for one, friends in lists.items() for friend in friends for id in (one, friend)]
    tx.bulk("insert_friendships", pairs, 2)
    # Last, since a tick keeps the catalog locked.
    tx.change("insert_invalidation", tx.tick, ID_SEPARATOR.join(changes))
    if moved and (no_homes_at is None or tx.rows("any_leaderboard_since", no_homes_at)):
        return [insert_job(JobKind.REHOME, RehomeJob(now, moved).encode(), tx)]
    return []
