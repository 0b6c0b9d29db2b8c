"""Tells the other servers who may be on the blocklist, so that commits seldom ask the first.

The copy only grows, and has only digests. The blocklist itself still decides, and a commit asks it
about every player while the copy is behind.
"""

from functools import partial

from rankband.ledger.database import Row, Transaction
from rankband.ledger.servers import Servers

_DIGESTS_PER_STEP = 2_000


async def copy_suspects(servers: Servers, server: int) -> None:
    """The first server's numbers may come round again in a new life, so that starts afresh."""
    [copied] = await servers[server].scan(lambda tx: tx.rows("suspects_copied"))
    while True:
        life, through, digests = await servers.home.scan(partial(_page_after, copied))
        if not digests and life == copied[0]:
            return
        copied = life, through or 0
        await servers[server].write(partial(_save, digests or [], copied))


def _page_after(copied: Row, tx: Transaction) -> Row:
    return tx.rows("suspects_after", *copied, _DIGESTS_PER_STEP)[0]


def _save(digests: list[bytes], copied: Row, tx: Transaction) -> None:
    tx.keyed("insert_suspects", digests)
    tx.change("save_suspects_copied", *copied)
