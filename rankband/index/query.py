"""Asks the nodes of one generation a question, and refuses answers that are too old.

Each node answers at the version that it has reached. Where answers must agree with each other, a
query is *pinned*: it takes the version of its next answer, and all others are corrected to that.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rankband.index.counts import cells_of
from rankband.index.node import Nodes
from rankband.index.replicas import READY, Behind, heading_of, in_state
from rankband.index.versions import Versions
from rankband.model.bands import BandTable, node_of
from rankband.model.changes import reaches
from rankband.model.differences import Difference
from rankband.model.ranking import Sizes
from rankband.model.rules import Leaderboard


class Answer(NamedTuple):
    version: bytes
    # The players on the board at that version.
    total: int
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
        sources: Mapping[int, str],
        history: Versions | None = None,
        in_groups: bool = False,
    ) -> None:
        """It can be pinned only with a `history`. Unless `in_groups`, a board is one ranking."""
        self._history = history
        self.is_pinned = False
        self.pinned_to = b""
        self._nodes = nodes
        self._floor = floor
        self._sources = sources
        self.table = table
        self.addresses = cells_of(table).addresses
        # 0 where tied players do not share a rank.
        self.tie_bytes = leaderboard.key_format.tie_bytes if leaderboard.shares_ties else 0
        # The most players that any answer knew of, so that no rank exceeds it.
        self.total = 0
        self.tag_bytes = leaderboard.key_format.tag_bytes if in_groups else 0
        # The same for each group that an answer was about.
        self.sizes: Sizes = {}
        self.versions: set[bytes] = set()

    def source_of(self, band: int) -> str:
        return self._sources[band % len(self.table.shards)]

    def note_size(self, tag: bytes, players: int) -> None:
        if players >= self.sizes.get(tag, 0):
            self.sizes[tag] = players

    def pin(self) -> None:
        self.is_pinned = True

    def agree(self, one: Answer, other: Answer) -> bool:
        """Whether two answers to one question are of one version, once they are corrected."""
        return bool(self.pinned_to) or one.version == other.version

    async def ask(self, question: str, given: Mapping[str, Sequence[Any]]) -> dict[str, Answer]:
        answers = {}
        replies, differences = await self._replies(question, given)
        for name, (_, version, total, values) in replies.items():
            difference = differences.get(version)
            self.total = max(self.total, total + (difference.growth if difference else 0))
            answers[name] = Answer(version, total, values, difference)
        return answers

    async def keys_of(self, players: Sequence[bytes]) -> dict[bytes, bytes]:
        """The directory's key for each player who has one."""
        given: dict[str, list[Any]] = defaultdict(list)
        for shard, some in self.table.deal_directory(players, players).items():
            given[self._sources[shard]] += some
        keys: dict[bytes, bytes] = {}
        answers = await self.ask("prefixes", given or {self._sources[0]: []})
        for name, (_, _, prefixes, difference) in answers.items():
            asked = given[name][1::2]
            found = {
                one: prefix + one for one, prefix in zip(asked, prefixes, strict=True) if prefix
            }
            if difference:
                found = {
                    one: key for one in asked if (key := difference.key_of(one, found.get(one)))
                }
            keys |= found
        return keys

    async def count(self) -> int:
        """The players on the board."""
        await self.ask("total", {self._sources[0]: []})
        return self.total

    async def starts(self) -> list[int]:
        """The players before each band, and then the total. This visits every shard."""
        table, starts = self.table, [0] * (self.table.band_count + 1)
        bands = self._all_bands()
        given = {name: [self.addresses[name][band] for band in bands[name]] for name in bands}
        for name, (_, total, values, difference) in (await self.ask("starts", given)).items():
            starts[-1] = total + (difference.growth if difference else 0)
            for band, (before, *_) in zip(bands[name], values, strict=True):
                shift = difference.shift(table.bounds_of(band)[0]) if difference else 0
                starts[band] = before + shift
        return starts

    async def extents(self) -> list[Extent]:
        bands = self._all_bands()
        extents = {
            band: Extent(*values)
            for name, answer in (await self.ask("extents", bands)).items()
            for band, values in zip(bands[name], answer.values, strict=True)
        }
        return [extents[band] for band in sorted(extents)]

    def _all_bands(self) -> dict[str, list[int]]:
        bands: dict[str, list[int]] = defaultdict(list)
        for band in range(self.table.band_count):
            bands[self.source_of(band)].append(band)
        return bands

    async def _replies(
        self, question: str, given: Mapping[str, Sequence[Any]]
    ) -> tuple[dict[str, list[Any]], dict[bytes, Difference]]:
        """By replica, and what corrects them by version."""
        table, head = self.table, (question, self.tie_bytes, self.tag_bytes)
        calls = {name: (*heading_of(table, name), *head, some) for name, some in given.items()}
        replies = await in_state(self._nodes.run("read", calls, impatient=table.copies > 1), READY)
        for name, (_, version, _, _) in replies.items():
            if version not in self.versions:
                if not reaches(version, self._floor):
                    raise Behind(name, f"{node_of(name)} is behind the ledger")
                self.versions.add(version)
        return replies, await self._differences(replies) if self.is_pinned else {}

    async def _differences(self, replies: Mapping[str, list[Any]]) -> dict[bytes, Difference]:
        names = {version: name for name, (_, version, _, _) in replies.items()}
        self.pinned_to = self.pinned_to or next(iter(names), b"")
        names.pop(self.pinned_to, None)
        found = await asyncio.gather(*(self._difference(*one) for one in names.items()))
        return dict(zip(names, found, strict=True))

    async def _difference(self, version: bytes, name: str) -> Difference:
        assert self._history
        if (difference := await self._history.difference(version, self.pinned_to)) is None:
            why = f"no batches of the ledger lead from {node_of(name)} to the other nodes"
            raise Behind(name, why)
        return difference
