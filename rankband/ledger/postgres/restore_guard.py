"""Tells a ledger's database from a restored copy, which would use the same nodes and archive.

Each database records where it is being served. A backup takes that record along to another place.
Where the record cannot tell, the nodes do: a cluster that uses them and not this database is live.
"""

import json
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, cast

from greenback import await_

from rankband.errors import FailedPrecondition, Unavailable
from rankband.ledger.database import Transaction
from rankband.ledger.postgres.database import PostgresDatabase
from rankband.ledger.postgres.transaction import PostgresTransaction

_MOST_ADDRESSES = 32
_ADVICE = (
    "it may be a copy of a ledger that is live: run `rankband adopt` if it replaces that one,"
    " or `rankband adopt --rehearsal` to try it beside it"
)

# Whether any process of a ledger is using its nodes. It gets the ledger's id, the record of its
# nodes, and whether that process may be of a release that did not give its name.
NodesInUse = Callable[[str, bytes | None, bool], Awaitable[bool]]


class _Origin(NamedTuple):
    # PostgreSQL's system identifier, which standbys and physical copies share, and the name.
    database: str
    # Of the server's process.
    start_time: str
    # Each host and port by which a router or a coordinator has reached it.
    addresses: list[list[Any]]
    is_rehearsal: bool = False


class CopyGuard:
    def __init__(
        self, database: PostgresDatabase, may_write: bool, nodes_in_use: NodesInUse | None
    ) -> None:
        self.database = database
        self._nodes_in_use = nodes_in_use
        self.is_rehearsal = False
        self._may_write = may_write
        # From then on, this process is part of the live cluster, and follows its address anywhere.
        self._has_passed = False

    def check(self, tx: Transaction, ledger_id: str) -> None:
        recorded, here, was_standby = _read(tx)
        origin = recorded or here
        if not (self._has_passed or self._is_original(origin, here, was_standby)):
            # One that cannot write waits for the others, who may know of a restart.
            raise (FailedPrecondition if self._may_write else Unavailable)(
                f"{self.database.name} has been restored or moved, so {_ADVICE}"
            )
        if not (self._has_passed or (recorded and recorded.start_time == here.start_time)):
            self._require_no_rival(tx, ledger_id, is_unrecorded=recorded is None)
        self._has_passed, self.is_rehearsal = True, origin.is_rehearsal
        [address] = here.addresses
        addresses = origin.addresses
        if address not in addresses:
            # After a failover, the old addresses lead to another server.
            kept = addresses[1 - _MOST_ADDRESSES :] if here.start_time == origin.start_time else []
            addresses = [*kept, address]
        present = here._replace(addresses=addresses, is_rehearsal=origin.is_rehearsal)
        if self._may_write and present != recorded:
            _save(tx, present)

    def _require_no_rival(self, tx: Transaction, ledger_id: str, is_unrecorded: bool) -> None:
        if self._nodes_in_use and not tx.value("other_sessions"):
            roster = next((value for _, value in tx.rows("record", "nodes")), None)
            if await_(self._nodes_in_use(ledger_id, roster, is_unrecorded)):
                # Not for good: after a restart, they may just not have connected again yet.
                raise Unavailable(
                    f"its nodes are in use by processes that are not connected to"
                    f" {self.database.name}, so {_ADVICE}"
                )

    def _is_original(self, origin: _Origin, here: _Origin, was_standby: bool) -> bool:
        if here.database != origin.database:
            return False
        if here.start_time == origin.start_time or here.addresses[0] in origin.addresses:
            return True
        # A standby that was promoted has taken over only if its primary has gone.
        return was_standby and all(
            await_(self.database.start_time_at(*address)) in (None, here.start_time)
            for address in origin.addresses
        )


def record_origin(tx: Transaction, as_rehearsal: bool) -> None:
    """A rehearsal stays one, since its archive files are kept apart."""
    recorded, here, _ = _read(tx)
    _save(tx, here._replace(is_rehearsal=as_rehearsal or (recorded or here).is_rehearsal))


def _read(tx: Transaction) -> tuple[_Origin | None, _Origin, bool]:
    """What is on record, what is so, and whether the server has been a standby since its start."""
    [(recorded, database, start_time, was_standby)] = tx.rows("origin")
    # asyncpg has no public way to say which of a URL's hosts it chose.
    address = cast(Any, cast(PostgresTransaction, tx).connection)._addr
    if isinstance(address, str):
        folder, _, port = address.rpartition("/.s.PGSQL.")
        address = folder, int(port)
    here = _Origin(database, start_time, [list(address)])
    return _Origin(**json.loads(recorded)) if recorded else None, here, was_standby


def _save(tx: Transaction, origin: _Origin) -> None:
    tx.change("save_record", "origin", json.dumps(origin._asdict()).encode(), 0)
