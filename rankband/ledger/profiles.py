"""Players' names, avatars, regions and friends. They belong to no leaderboard."""

from collections.abc import Awaitable, Collection, Mapping, Sequence
from typing import NamedTuple

from rankband.ledger.database import Transaction
from rankband.ledger.servers import Servers
from rankband.model.settle import ID_SEPARATOR

_FEW = 32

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

    def put(self, changes: Mapping[bytes, ProfileChange]) -> Awaitable[None]:
        def write(tx: Transaction) -> None:
            # In order, so that two batches cannot each wait for the other.
            players = sorted(changes)
            fields = [value for one in players for value in (one, *changes[one][:3])]
            tx.keyed("touch_profiles", players)
            tx.bulk("update_profiles", fields, 4)
            lists = {one: new for one in players if (new := changes[one].friends) is not None}
            tx.keyed("delete_friendships", list(lists))
            pairs = [id for one, new in lists.items() for friend in new for id in (one, friend)]
            tx.bulk("insert_friendships", pairs, 2)
            # Last, since a tick keeps the catalog locked.
            tx.change("insert_notice", tx.tick, ID_SEPARATOR.join(players))

        return self._servers.home.write(write)

    def get(self, players: list[bytes]) -> Awaitable[dict[bytes, Profile]]:
        def read(tx: Transaction) -> dict[bytes, Profile]:
            found: dict[bytes, Profile] = {}
            for (packed,) in tx.keyed("profiles_of", players):
                if packed:
                    parts = packed.split(ID_SEPARATOR)
                    profiles = zip(parts[1::4], parts[2::4], parts[3::4], strict=True)
                    found.update(zip(parts[::4], profiles, strict=True))
            return found

        home = self._servers.home
        return home.glance(read) if len(players) <= _FEW else home.read(read)

    def friends_of(self, players: Sequence[bytes]) -> Awaitable[list[list[bytes]]]:
        def read(tx: Transaction) -> list[list[bytes]]:
            packed = (tx.value("friends_of", player) for player in players)
            return [sorted(one.split(ID_SEPARATOR)) if one else [] for one in packed]

        return self._servers.home.read(read)

    def prune_notices(self, through_tick: int) -> Awaitable[int]:
        return self._servers.edit(lambda tx: tx.change("prune_notices", through_tick))
