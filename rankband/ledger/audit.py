"""Which key did what. An entry is written before its action, so that none goes unrecorded."""

from collections.abc import Awaitable
from typing import NamedTuple

from rankband.ledger.servers import Servers


class AuditEntry(NamedTuple):
    made_at: int
    key_id: str
    key_name: str
    action: str
    leaderboard: bytes
    player: bytes
    details: str
    outcome: str = ""


class AuditLog:
    def __init__(self, servers: Servers) -> None:
        self._home = servers.home

    def begin(self, entry: AuditEntry) -> Awaitable[int]:
        return self._home.write(lambda tx: int(tx.value("insert_audit", *entry)))

    def finish(self, id: int, outcome: str) -> Awaitable[int]:
        return self._home.write(lambda tx: tx.change("finish_audit", id, outcome))

    async def page(self, player: bytes, before_id: int, limit: int) -> dict[int, AuditEntry]:
        """By id, latest first."""
        asked = ("audit_of_player_before", player) if player else ("audit_before",)
        found = await self._home.read(lambda tx: tx.rows(*asked, before_id, limit))
        return {row[0]: AuditEntry(*row[1:]) for row in found}
