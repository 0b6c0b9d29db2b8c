"""Asks the nodes of one generation a question, and refuses answers that are too old."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgpack

from rankband.index.node import Nodes
from rankband.index.shares import READY, Behind, in_state, root_of
from rankband.model.bands import BandTable, Counts
from rankband.model.changes import reaches
from rankband.model.rules import Leaderboard


class Answer(NamedTuple):
    version: bytes
    counts: Counts
    values: list[Any]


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
    ) -> None:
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

    async def ask(self, question: str, given: Mapping[str, Sequence[Any]]) -> dict[str, Answer]:
        answers = {}
        for name, (_, version, packed, values) in (await self._replies(question, given)).items():
            counts = _unpack_counts(self.table, packed)
            self.total = max(self.total, counts.total)
            answers[name] = Answer(version, counts, values)
        return answers

    async def keys_of(self, players: Sequence[bytes]) -> dict[bytes, bytes]:
        """The directory's key for each player who has one."""
        given: dict[str, list[Any]] = defaultdict(list)
        for name, some in zip(
            self._sources, self.table.deal_directory(players, players), strict=True
        ):
            if some:
                given[name] += some
        keys = {
            player: prefix + player
            for name, (*_, prefixes) in (await self._replies("prefixes", given)).items()
            for player, prefix in zip(given[name][1::2], prefixes, strict=True)
            if prefix
        }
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
    ) -> dict[str, list[Any]]:
        table, head = self.table, (question, self.group_bytes)
        calls = {name: (root_of(table, name), *head, some) for name, some in given.items()}
        replies = await in_state(self._nodes.run("read", calls, impatient=table.copies > 1), READY)
        for name, (_, version, _, _) in replies.items():
            if not reaches(version, self._floor):
                raise Behind(name, f"{name} is behind the ledger")
            self.versions.add(version)
        return replies


@lru_cache(maxsize=64)
def _unpack_counts(table: BandTable, packed: bytes) -> Counts:
    return Counts(table, msgpack.unpackb(packed))
