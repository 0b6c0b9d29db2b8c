"""What this process knows of each board's layout and of the nodes, and how they are changed.

A change is committed in the ledger and then announced in the topology, which tells routers at
once. The ledger's feed tells them too, a little later, and has the last word.
"""

import asyncio
import json
from collections.abc import Callable, Collection
from functools import partial
from itertools import batched

from coordinator.topology import NO_BOARD, Topology
from rankband.index.node import Nodes
from rankband.ledger.catalog.feed import Changes
from rankband.ledger.catalog.records import Record, RecordStore
from rankband.model.layouts import Layout
from rankband.model.roster import NodeEntry, NodeState, Roster

_NODES = "nodes"
_NOTHING = Record(0, None)
_NO_LAYOUT = Layout()
_ANNOUNCEMENTS_AT_ONCE = 200


class LayoutRegistry:
    def __init__(self, store: RecordStore, topology: Topology, nodes: Nodes) -> None:
        self._store = store
        self._topology = topology
        self._nodes = nodes
        self._recorded: dict[str, Record] = {}
        # Announcements since the last refresh, and from the round before. The next has them all.
        self._announced: dict[str, Record] = {}
        self._announced_before: dict[str, Record] = {}
        self.layouts: dict[str, Layout] = {}
        self.on_change: Callable[[str], None] = lambda _: None

    def layout(self, name: str) -> Layout:
        return self.layouts.get(name, _NO_LAYOUT)

    def note_announcement(self, name: str, record: Record) -> None:
        if record.serial > self._recorded.get(name, _NOTHING).serial:
            self._announced[name] = record
            self._decode(name)

    def note_changes(self, changes: Changes) -> None:
        touched = {*self._announced_before, *changes.records}
        self._announced_before, self._announced = self._announced, {}
        if changes.whole:
            touched.update(self._recorded)
            self._recorded = {}
        for name, record in changes.records.items():
            if record.serial >= self._recorded.get(name, _NOTHING).serial:
                self._recorded[name] = record
                if record.value is None:
                    del self._recorded[name]
        for name in touched:
            self._decode(name)

    async def change_layout(
        self, name: str, change: Callable[[Layout], Layout], while_indexed: int | None = None
    ) -> None:
        await self._change(name, lambda old: change(Layout.decode(old)).encode(), while_indexed)

    async def reread(self, name: str) -> None:
        await self._change(name, lambda value: value, None)

    async def change_roster(self, change: Callable[[Roster], Roster]) -> None:
        def edit(old: bytes | None) -> bytes:
            return json.dumps([one._asdict() for one in change(roster_from(old)).values()]).encode()

        await self._change(_NODES, edit, None)
        self._topology.report_trouble(NO_BOARD)

    async def announce(self, tick: int, only: Collection[str] | None = None) -> None:
        """The leader's duty: makes the topology say what the ledger does, as read up to `tick`."""
        topology = self._topology
        for name in list(topology.records) if only is None else only:
            record, known = topology.records.get(name, _NOTHING), self._recorded.get(name, _NOTHING)
            # Only a ledger that has been set back knows less. The generations are on the nodes.
            if name != _NODES and record.serial > max(tick, known.serial):
                await self.change_layout(name, partial(_with_orphans, Layout.decode(record.value)))
        names = {*self._recorded, *topology.records} if only is None else only
        wanted = {n: r for n in names if (r := self._recorded.get(n, _NOTHING)).value}
        names = [name for name in names if wanted.get(name) != topology.records.get(name)]
        for some in batched(names, _ANNOUNCEMENTS_AT_ONCE, strict=False):
            swaps = (topology.swap(n, topology.records.get(n), wanted.get(n)) for n in some)
            await asyncio.gather(*swaps)

    async def _change(
        self, name: str, change: Callable[[bytes | None], bytes | None], while_indexed: int | None
    ) -> None:
        before = self._recorded.get(name, _NOTHING)
        record = await self._store.update(name, change, while_indexed)
        known = self._recorded.get(name, _NOTHING)
        if known is before or record.serial > known.serial:
            self._recorded[name] = record
            self._decode(name)

    def _decode(self, name: str) -> None:
        sources = self._recorded, self._announced, self._announced_before
        value = max((one.get(name, _NOTHING) for one in sources), key=lambda one: one.serial).value
        if name == _NODES:
            self._nodes.follow(roster_from(value))
        elif value:
            self.layouts[name] = Layout.decode(value)
        else:
            self.layouts.pop(name, None)
        self.on_change(name)


def _with_orphans(announced: Layout, recorded: Layout) -> Layout:
    for table in announced.retire_all().retired:
        recorded = recorded.abandon(table)
    return recorded


def roster_from(value: bytes | None) -> Roster:
    return {
        one["name"]: NodeEntry(
            one["name"],
            one["address"],
            one["zone"],
            NodeState(one["state"]),
            one["added_by_command"],
        )
        for one in json.loads(value or "[]")
    }
