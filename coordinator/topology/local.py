"""The topology of a single process."""

from dataclasses import replace

from coordinator.topology import Member, Running, Topology
from rankband.ledger.catalog.records import Record


class LocalTopology(Topology):
    def __init__(self, me: Member, beside: LocalTopology | None = None) -> None:
        super().__init__(me)
        self._joined: list[LocalTopology] = beside._joined if beside else []
        self._joined.append(self)
        self.records = dict(beside.records) if beside else {}
        self.connected = True
        self._tell_members()

    async def swap(self, name: str, old: Record | None, new: Record | None) -> bool:
        if self.records.get(name) != old:
            return False
        for view in self._joined:
            view._note_record(name, new)
        return True

    def report_trouble(self, board_id: int) -> None:
        for view in self._joined:
            if view.leads:
                view._note_trouble(board_id)

    async def tell(self, failures: tuple[str, ...], running: tuple[Running, ...]) -> None:
        self.me = replace(self.me, failures=failures, running=running)
        self._tell_members()

    async def leave(self) -> None:
        if self.connected:
            self.connected = False
            self._joined.remove(self)
            self._tell_members()

    def _tell_members(self) -> None:
        for view in self._joined:
            view.members = tuple(one.me for one in self._joined)
            view.on_members()
