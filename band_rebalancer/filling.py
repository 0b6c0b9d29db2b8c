"""Sends chunks to replicas that are being loaded."""

from collections import Counter
from collections.abc import Collection, Mapping

from rankband.index import replicas
from rankband.index.apply import Step, send_steps
from rankband.index.node import NodeReplies, Nodes
from rankband.model.bands import BandTable

# With the state that it should leave its replica in.
Sent = tuple[NodeReplies, bytes]


class Filling:
    """A replica's state counts its chunks, so one that has missed a chunk refuses all the rest."""

    def __init__(
        self, nodes: Nodes, table: BandTable, state: bytes, names: Collection[str]
    ) -> None:
        self._nodes, self._table, self._claimed, self._names = nodes, table, state, names
        self._chunks = Counter[str]()

    def send(self, steps: Mapping[str, Step]) -> list[Sent]:
        sent = []
        for name, step in steps.items():
            before = self._state_of(name)
            self._chunks[name] += 1
            sent.append(self._send(name, [step], before, self._state_of(name)))
        return sent

    async def finish(self) -> bytes:
        """Gives the state that all are then in."""
        full = self._claimed + b":full"
        await confirm([self._send(name, [], self._state_of(name), full) for name in self._names])
        return full

    def _state_of(self, name: str) -> bytes:
        count = self._chunks[name]
        return b"%b:%d" % (self._claimed, count) if count else self._claimed

    def _send(self, name: str, steps: list[Step], before: bytes, after: bytes) -> Sent:
        return send_steps(self._nodes, self._table, {name: steps}, before, after), after


async def confirm(sent: list[Sent]) -> None:
    for replies, state in sent:
        await replicas.in_state(replies, state)
