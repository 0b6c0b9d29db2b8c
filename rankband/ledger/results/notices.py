"""One notice for each freeze and revision, written in the transaction that publishes it.

They are numbered under the catalog's lock, so in commit order. A number is at least the time, so
that a ledger restored from a backup gives none that an old cursor has already passed.
"""

from collections.abc import Awaitable
from hashlib import blake2b

from rankband.ledger.database import Transaction
from rankband.ledger.results.webhooks import queue_for_webhooks
from rankband.ledger.servers import Servers
from rankband.model.boards import Board
from rankband.model.notices import Notice
from rankband.model.rules import Leaderboard


class NoticeStore:
    def __init__(self, servers: Servers) -> None:
        self._read = servers.home.read

    def after(self, number: int, limit: int, of: Leaderboard | None) -> Awaitable[list[Notice]]:
        asked = ("notices_of_leaderboard_after", of.id) if of else ("notices_after",)
        return self._read(lambda tx: [Notice(*row) for row in tx.rows(*asked, number, limit)])


def next_number(tx: Transaction, now: int) -> int:
    """The catalog must be locked."""
    return max(int(tx.value("last_notice") or 0) + 1, now)


def record_notice(tx: Transaction, leaderboard: Leaderboard, frozen: Board, now: int) -> None:
    # The same results have the same id, even if a restored ledger freezes them once more.
    content = frozen.archived.ranks_digest if frozen.archived else ""
    named = f"{frozen.period}/{frozen.region}/{frozen.revision}/{content}".encode()
    id = blake2b(leaderboard.incarnation + named, digest_size=16).hexdigest()
    number = next_number(tx, now)
    tx.change("insert_notice", number, id, leaderboard.id, *frozen.slot, frozen.revision, now)
    queue_for_webhooks(tx, leaderboard.name, number)
