"""Small named values that the topology announces: each board's band tables, and the nodes.

They change here first, so that losing the topology loses nothing and there is one commit point.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from rankband.errors import Unavailable
from rankband.ledger.catalog import rows
from rankband.ledger.database import Transaction
from rankband.ledger.servers import Servers


class Record(NamedTuple):
    # The catalog's tick at the last change.
    serial: int
    # None once deleted.
    value: bytes | None


class RecordStore:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers

    def update(
        self,
        name: str,
        change: Callable[[bytes | None], bytes | None],
        while_indexed: int | None = None,
    ) -> Awaitable[Record]:
        """`change` sees the present value, and nobody else can change it meanwhile."""

        def edit(tx: Transaction) -> Record:
            if while_indexed is not None:
                board = rows.find_board(tx, "board_in_force", while_indexed)
                if not (board and board.is_indexed):
                    raise Unavailable("the board has been frozen or deleted")
            old = next((Record(*row) for row in tx.rows("record", name)), Record(0, None))
            if (value := change(old.value)) == old.value:
                return old
            tx.change("save_record", name, value, tx.tick)
            return Record(tx.tick, value)

        return self._servers.edit(edit)

    def prune(self, through_tick: int) -> Awaitable[int]:
        return self._servers.edit(lambda tx: tx.change("prune_records", through_tick))
