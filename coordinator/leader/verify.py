"""Compares every band, count and directory entry of a board with the ledger, while writes go on.

The two sides are read at slightly different moments. A difference is therefore no problem if a
change batch since the start of the check removed or added the very key in question.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate, batched
from typing import Any

import numpy as np

from band_rebalancer.plan import as_prefixes, range_of_each
from coordinator.generations import Generations
from rankband import limits
from rankband.errors import Unavailable, quoted
from rankband.index.apply import catch_up, count_deltas
from rankband.index.query import Query
from rankband.index.ranks import ranks_of
from rankband.index.replicas import NotLoaded
from rankband.index.scans import scan
from rankband.model.bands import node_of
from rankband.model.changes import Batch, cursor_at, cursors_of
from rankband.v1 import admin_pb2 as pb

_BUCKETS_PER_SCAN = 50


class Verification:
    def __init__(self, generations: Generations) -> None:
        self._nodes = generations.backends.nodes
        self._ledger = generations.backends.ledger.standings
        self._leaderboard = generations.leaderboard
        self._board = generations.board
        self._table = generations.current()
        self._report = pb.VerifyResponse(bands=self._table.band_count)
        self._cursors: list[bytes] = []
        self._moved_keys: set[bytes] = set()

    async def run(self) -> pb.VerifyResponse:
        leaderboard, board, table = self._leaderboard, self._board, self._table
        counts = np.zeros(len(table.segment_bands), np.int64)
        boundaries = np.array(table.boundaries, f"S{table.prefix_bytes}")
        async with self._ledger.snapshot(leaderboard, board) as snapshot:
            async for chunk in snapshot.chunks():
                prefixes = as_prefixes(chunk.prefixes, table.prefix_bytes)
                counts += np.bincount(range_of_each(boundaries, prefixes), minlength=len(counts))
        self._report.players = int(counts.sum())
        self._cursors = cursors_of(snapshot.version)
        # The first copy of every shard, then the second, and so on.
        queries = [
            Query(self._nodes, leaderboard, table, snapshot.version, dict(enumerate(sources)))
            for sources in zip(*table.shards, strict=True)
        ]
        try:
            caught_up = await catch_up(self._nodes, self._ledger, leaderboard, board, table)
            if caught_up.problems:
                raise caught_up.problems[0]
            await self._check_counts(queries[0], counts.tolist())
            await self._check_nothing_is_missing(queries)
            for name in table.replicas:
                await self._check_nothing_is_extra(queries[0], name)
        except NotLoaded as problem:
            self._note(str(problem))
        return self._report

    async def _check_counts(self, query: Query, counts_at_start: list[int]) -> None:
        table = self._table
        bands = {name: table.bands_in(table.shards_on[name]) for name in table.replicas}
        given = {name: [query.addresses[name][band] for band in bands[name]] for name in bands}
        starts, extents = await query.ask("starts", given), await query.ask("extents", bands)
        deltas = [(batch, count_deltas(table, batch)) for batch in await self._new_batches()]

        @cache
        def before_segment(version: bytes) -> list[int]:
            counts = list(counts_at_start)
            for batch, by_segment in deltas:
                if batch.cursor <= cursor_at(version, batch.partition):
                    for segment, delta in by_segment.items():
                        counts[segment] += delta
            return [0, *accumulate(counts)]

        for name, (version, total, values, _) in starts.items():
            node, before = node_of(name), before_segment(version)
            if total != before[-1]:
                self._note(f"{node} counts {total} players on the board, not {before[-1]}")
            for band, start in zip(bands[name], values, strict=True):
                for kept, segment in zip(start, table.counted_segments(band), strict=True):
                    if kept != (true := before[segment]):
                        self._note(f"{node} counts {kept} players before band {band}, not {true}")
        for name, (version, _, values, _) in extents.items():
            before = before_segment(version)
            ends = [before[table.segment_of(edge)] for edge in table.edges] + before[-1:]
            for band, (size, _, _) in zip(bands[name], values, strict=True):
                if size != (true := ends[band] - before[table.counted_segments(band)[0]]):
                    self._note(f"band {band} on {node_of(name)} holds {size} players, not {true}")

    async def _check_nothing_is_missing(self, queries: Sequence[Query]) -> None:
        async for chunk in self._ledger.scan(self._leaderboard, self._board):
            keys = chunk.sort_keys()
            for query in queries:
                _, absent = await ranks_of(query, keys)
                await self._suspect((key for key, _, _ in absent), "is missing from its band")
                listed = set((await query.keys_of(chunk.players())).values())
                await self._suspect(set(keys) - listed, "is missing from the directory")

    async def _check_nothing_is_extra(self, query: Query, name: str) -> None:
        table = self._table
        node, shards = node_of(name), table.shards_on[name]

        async def ask(steps: list[Any]) -> list[Any]:
            return (await query.ask("scan", {name: steps}))[name].values

        async for [(band, flat)] in scan(ask, "ZSCAN", "b", table.bands_in(shards), 1):
            for key, score in batched(flat, 2, strict=True):
                if float(score) or table.band_of(key) != band:
                    self._note(f"{self._describe(key)} is out of order in band {band}")
            await self._expect_in_ledger(flat[::2], f"a band on {node}")
        buckets = (bucket for shard in shards for bucket in table.buckets_in(shard))
        async for scanned in scan(ask, "HSCAN", "d", buckets, _BUCKETS_PER_SCAN):
            entries = (one for _, flat in scanned for one in batched(flat, 2, strict=True))
            keys = [prefix + player for player, prefix in entries]
            await self._expect_in_ledger(keys, f"the directory on {node}")

    async def _expect_in_ledger(self, keys: list[bytes], where: str) -> None:
        players = sorted({key[self._table.prefix_bytes :] for key in keys})
        true_keys = await self._ledger.keys_of(self._leaderboard, self._board, players)
        await self._suspect(set(keys) - true_keys, f"is in {where} but not in the ledger")

    async def _suspect(self, keys: Iterable[bytes], complaint: str) -> None:
        if unexplained := set(keys) - self._moved_keys:
            await self._new_batches()
            for key in sorted(unexplained - self._moved_keys):
                self._note(f"{self._describe(key)} {complaint}")

    async def _new_batches(self) -> list[Batch]:
        """The batches committed since the last call, whose keys are remembered as moved."""
        new: list[Batch] = []
        heads = cursors_of(await self._ledger.version(self._leaderboard, self._board))
        for partition, head in enumerate(heads):
            while (cursor := self._cursors[partition]) < head:
                batches = await self._ledger.batches_after(
                    self._leaderboard, self._board, partition, cursor
                )
                if not batches:
                    raise Unavailable("the ledger's change batches have a gap")
                self._cursors[partition] = batches[-1].cursor
                new += batches
        for batch in new:
            self._moved_keys.update(batch.removed, batch.added)
        return new

    def _describe(self, key: bytes) -> str:
        width = self._table.prefix_bytes
        if len(key) <= width:
            return f"the malformed key {key.hex()}"
        score = self._leaderboard.key_format.decode(key)[0]
        grouping = self._leaderboard.grouping
        where = f" in {quoted(name)}" if (name := grouping.name_in(key)) else ""
        return f"player {quoted(grouping.player_of(key[width:]))}{where} with score {score}"

    def _note(self, problem: str) -> None:
        self._report.problem_count += 1
        if len(self._report.problems) < limits.REPORTED_PROBLEMS:
            self._report.problems.append(problem)
