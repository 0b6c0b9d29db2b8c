"""The table `league_rows`: small values by name, which change with their partition's commits."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgpack

from rankband.ledger.database import Rows, Transaction, flatten


class Cohort(NamedTuple):
    # In the order that they were seated. An erased player's id is empty.
    players: Sequence[bytes] = ()
    # Set when one of them is seated in a later period. It then takes no late events.
    is_closed: bool = False
    # Each player's step between divisions, as the board was last frozen.
    moves: Sequence[int] = ()


class LastSeat(NamedTuple):
    period: str
    cohort: bytes
    pool: str


def cohort_row(period: str, cohort: bytes) -> bytes:
    """It holds a Cohort."""
    return b"c%b/%b" % (period.encode(), cohort)


def player_row(player: bytes) -> bytes:
    """It holds their LastSeat."""
    return b"p" + player


def pool_row(period: str, pool: str) -> bytes:
    """It holds the names of the cohorts that are being filled, one for a division at most."""
    return f"f{period}/{pool}".encode()


def period_in(row: bytes) -> tuple[str, bytes]:
    """Of a cohort's row or a pool's, with the name of that."""
    period, _, name = row[1:].partition(b"/")
    return period.decode(), name


def count_row(period: str) -> bytes:
    """It holds the number of cohorts that the partition has begun."""
    return b"n" + period.encode()


class LeagueRows:
    """One transaction's view of one partition's."""

    def __init__(self, tx: Transaction, leaderboard_id: int, partition: int) -> None:
        self._tx = tx
        self._where = leaderboard_id, partition
        self._values: dict[bytes, Any] = {}
        self._changed: set[bytes] = set()

    def load(self, names: Iterable[bytes]) -> None:
        """Reads many at once, so that `get` need not."""

        def in_table(names: list[bytes], tx: Transaction) -> Rows:
            return {row[0]: row[1:] for row in tx.keyed("league_rows_of", names, *self._where)}

        if unknown := [name for name in set(names) if name not in self._values]:
            found = self._tx.find(("save_league_rows", *self._where), unknown, in_table)
            self._values |= dict.fromkeys(unknown)
            self._values |= {name: msgpack.unpackb(packed) for name, (packed,) in found.items()}

    def get(self, name: bytes) -> Any:
        if name not in self._values:
            self.load([name])
        return self._values[name]

    def put(self, name: bytes, value: object) -> None:
        self._values[name] = value
        self._changed.add(name)

    def cohort(self, period: str, name: bytes) -> Cohort:
        return Cohort(*self.get(cohort_row(period, name)) or ())

    def last_seat(self, player: bytes) -> LastSeat | None:
        return LastSeat(*found) if (found := self.get(player_row(player))) else None

    def save(self) -> bool:
        """Gives whether any has changed."""
        self._tx.store(("save_league_rows", *self._where), self._packed())
        return bool(self._changed)

    def take_seats(self, player: bytes, guest: bytes, seats: Sequence[tuple[str, bytes]]) -> None:
        """Of a cohort of another partition, this one keeps only its own players' moves."""
        self.load(cohort_row(*seat) for seat in seats)
        for seat in seats:
            cohort = self.cohort(*seat)
            players = [player if one == guest else one for one in cohort.players]
            self.put(
                cohort_row(*seat),
                cohort._replace(players=players + [player] * (player not in players)),
            )

    def erase(self, player: bytes, seats: Sequence[tuple[str, bytes]]) -> None:
        """Given the period and the cohort of each of their seats. The seats stay taken."""
        self.load(cohort_row(*seat) for seat in seats)
        for seat in seats:
            cohort = self.cohort(*seat)
            if player in cohort.players:
                others = [b"" if one == player else one for one in cohort.players]
                self.put(cohort_row(*seat), cohort._replace(players=others))
        # Straight into the table, or the old rows could stay there for a while.
        self._tx.bulk("save_league_rows", flatten(self._packed().items()), 2, *self._where)
        self.delete([player_row(player)])

    def delete(self, names: Sequence[bytes]) -> None:
        """From the table. One that has been stored and not flushed comes back."""
        self._tx.keyed("delete_league_rows", names, *self._where)

    def _packed(self) -> Rows:
        return {name: (msgpack.packb(self._values[name]),) for name in self._changed}
