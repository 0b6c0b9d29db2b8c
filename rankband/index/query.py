"""Asks the nodes of one generation a question, and refuses answers that are too old.

Each node answers at the version that it has reached. Where answers must agree with each other, a
query is *pinned*: it takes the version of its next answer, and all others are corrected to that.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgpack

from rankband.index.node import Nodes
from rankband.index.replicas import READY, Behind, in_state, root_of
from rankband.index.versions import Versions
from rankband.model.bands import BandTable, Counts
from rankband.model.changes import reaches
from rankband.model.differences import Difference
from rankband.model.rules import Leaderboard


class Answer(NamedTuple):
    version: bytes
    counts: Counts
    values: list[Any]
    # Set where the query is pinned to another version.
    difference: Difference | None


class Extent(NamedTuple):
    """A band's size and its outermost keys, which are empty if the band is."""

    players: int
    best: bytes
    worst: bytes


class Query:
    """One read of a board, from one copy of each shard. Every answer has reached `floor`."""

    def __init__(
        self,
        nodes: Nodes,
        leaderboard: Leaderboard,
        table: BandTable,
        floor: bytes,
        sources: Sequence[str],
        history: Versions | None = None,
    ) -> None:
        """It can be pinned only with a `history`."""
        self._history = history
        self._is_pinned = False
        self._pinned_to = b""
        self._nodes = nodes
        self._floor = floor
        self._sources = sources
        self.table = table
        # 0 where tied players do not share a rank.
        self.group_bytes = leaderboard.key_format.group_bytes if leaderboard.shares_ties else 0
        # The most players that any answer knew of, so that no rank exceeds it.
        self.total = 0
        self.versions: set[bytes] = set()

    def node_of(self, band: int) -> str:
        return self._sources[band % len(self._sources)]

    def pin(self) -> None:
        self._is_pinned = True

    def agree(self, one: Answer, other: Answer) -> bool:
        """Whether two answers to one question are of one version, once they are corrected."""
        return bool(self._pinned_to) or one.version == other.version

    async def ask(self, question: str, given: Mapping[str, Sequence[Any]]) -> dict[str, Answer]:
        answers = {}
        replies, differences = await self._replies(question, given)
        for name, (_, version, packed, values) in replies.items():
            counts, difference = _unpack_counts(self.table, packed), differences.get(version)
            self.total = max(self.total, counts.total + (difference.growth if difference else 0))
            answers[name] = Answer(version, counts, values, difference)
        return answers

    async def keys_of(self, players: Sequence[bytes]) -> dict[bytes, bytes]:
        """The directory's key for each player who has one."""
        given: dict[str, list[Any]] = defaultdict(list)
        for name, some in zip(
            self._sources, self.table.deal_directory(players, players), strict=True
        ):
            if some:
                given[name] += some
        replies, differences = await self._replies("prefixes", given)
        keys: dict[bytes, bytes] = {}
        for name, (_, version, _, prefixes) in replies.items():
            asked = given[name][1::2]
            found = {
                one: prefix + one for one, prefix in zip(asked, prefixes, strict=True) if prefix
            }
            if difference := differences.get(version):
                found = {
                    one: key for one in asked if (key := difference.key_of(one, found.get(one)))
                }
            keys |= found
        if not keys:
            # No band will be asked, and so none will give the total.
            await self.counts()
        return keys

    async def counts(self) -> Counts:
        [answer] = (await self.ask("state", {self._sources[0]: []})).values()
        return answer.counts

    async def extents(self) -> list[Extent]:
        given: dict[str, list[int]] = defaultdict(list)
        for band in range(self.table.band_count):
            given[self.node_of(band)].append(band)
        extents = {
            band: Extent(*values)
            for name, answer in (await self.ask("extents", given)).items()
            for band, values in zip(given[name], answer.values, strict=True)
        }
        return [extents[band] for band in sorted(extents)]

    async def _replies(
        self, question: str, given: Mapping[str, Sequence[Any]]
    ) -> tuple[dict[str, list[Any]], dict[bytes, Difference]]:
        """By node, and what corrects them by version."""
        table, head = self.table, (question, self.group_bytes)
        calls = {name: (root_of(table, name), *head, some) for name, some in given.items()}
        replies = await in_state(self._nodes.run("read", calls, impatient=table.copies > 1), READY)
        for name, (_, version, _, _) in replies.items():
            if not reaches(version, self._floor):
                raise Behind(name, f"{name} is behind the ledger")
            self.versions.add(version)
        return replies, await self._differences(replies) if self._is_pinned else {}

    async def _differences(self, replies: Mapping[str, list[Any]]) -> dict[bytes, Difference]:
        names = {version: name for name, (_, version, _, _) in replies.items()}
        self._pinned_to = self._pinned_to or next(iter(names), b"")
        names.pop(self._pinned_to, None)
        found = await asyncio.gather(*(self._difference(*one) for one in names.items()))
        return dict(zip(names, found, strict=True))

    async def _difference(self, version: bytes, name: str) -> Difference:
        assert self._history
        if (difference := await self._history.difference(version, self._pinned_to)) is None:
            raise Behind(name, f"no batches of the ledger lead from {name} to the other nodes")
        return difference


@lru_cache(maxsize=64)
def _unpack_counts(table: BandTable, packed: bytes) -> Counts:
    return Counts(table, msgpack.unpackb(packed))
