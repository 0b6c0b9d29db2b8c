"""Compares every band, count and directory entry of a board with the ledger, while writes go on.

The two sides are read at slightly different moments. A difference is therefore no problem if a
change batch since the start of the check removed or added the very key in question.
"""

from collections.abc import AsyncIterator, Iterable, Sequence
from itertools import islice

from band_rebalancer.survey import measure_ranges
from coordinator.generations import Generations
from rankband import limits
from rankband.errors import Unavailable, quoted
from rankband.index.apply import catch_up, count_deltas
from rankband.index.query import Query
from rankband.index.ranks import ranks_of
from rankband.index.replicas import NotLoaded
from rankband.model.bands import Counts
from rankband.model.changes import Batch, cursors_of
from rankband.v1 import admin_pb2 as pb

_KEYS_PER_SCAN = 50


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
        async with self._ledger.snapshot(leaderboard, board) as snapshot:
            [segments] = await measure_ranges(
                snapshot.chunks(), table.prefix_bytes, table.boundaries
            )
        counts = [segment.players for segment in segments]
        self._report.players = sum(counts)
        self._cursors = cursors_of(snapshot.version)
        # The first copy of every shard, then the second, and so on.
        queries = [
            Query(self._nodes, leaderboard, table, snapshot.version, sources)
            for sources in zip(*table.shards, strict=True)
        ]
        try:
            caught_up = await catch_up(self._nodes, self._ledger, leaderboard, board, table)
            if caught_up.problems:
                raise caught_up.problems[0]
            await self._check_counts(queries[0], counts)
            await self._check_nothing_is_missing(queries)
            for name in table.nodes:
                await self._check_nothing_is_extra(queries[0], name)
        except NotLoaded as problem:
            self._note(str(problem))
        return self._report

    async def _check_counts(self, query: Query, counts_at_start: list[int]) -> None:
        table = self._table
        answers = await query.ask("extents", {name: table.bands_on(name) for name in table.nodes})
        batches = await self._new_batches()
        for name, answer in answers.items():
            expected, cursors = list(counts_at_start), cursors_of(answer.version)
            for batch in batches:
                if batch.cursor <= cursors[batch.partition]:
                    for segment, delta in count_deltas(table, batch).items():
                        expected[segment] += delta
            pairs = zip(table.segment_bands, answer.counts.segments, expected, strict=True)
            for band, cached, true in pairs:
                if cached != true:
                    self._note(
                        f"{name} counts {cached} players in a part of band {band}, not {true}"
                    )
            true_sizes = Counts(table, expected).band_sizes()
            for band, (size, _, _) in zip(table.bands_on(name), answer.values, strict=True):
                if size != (true := true_sizes[band]):
                    self._note(f"band {band} on {name} holds {size} players, not {true}")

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
        async for scanned in _scan(query, name, "ZSCAN", "b", table.bands_on(name)):
            for band, key, score in scanned:
                if float(score) or table.band_of(key) != band:
                    self._note(f"{self._describe(key)} is out of order in band {band}")
            await self._expect_in_ledger([key for _, key, _ in scanned], f"a band on {name}")
        async for scanned in _scan(query, name, "HSCAN", "d", table.buckets_on(name)):
            keys = [prefix + player for _, player, prefix in scanned]
            await self._expect_in_ledger(keys, f"the directory on {name}")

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
        return f"player {quoted(key[width:])} with score {score}"

    def _note(self, problem: str) -> None:
        self._report.problem_count += 1
        if len(self._report.problems) < limits.REPORTED_PROBLEMS:
            self._report.problems.append(problem)


async def _scan(
    query: Query, name: str, command: str, kind: str, numbers: Iterable[int]
) -> AsyncIterator[list[tuple[int, bytes, bytes]]]:
    """Every (band, member, score) or (bucket, player, prefix) on a node, some at a time."""
    # A step of a band's scan is large; a bucket is small, so several are taken together.
    together = 1 if kind == "b" else _KEYS_PER_SCAN
    remaining = iter(numbers)
    while cursors := dict.fromkeys(islice(remaining, together), b"0"):
        while cursors:
            steps = [(command, f"{kind}{number}", cursor) for number, cursor in cursors.items()]
            answer = (await query.ask("scan", {name: steps}))[name]
            results = list(zip(cursors, answer.values, strict=True))
            yield [
                (number, member, value)
                for number, (_, flat) in results
                for member, value in zip(flat[::2], flat[1::2], strict=True)
            ]
            cursors = {number: cursor for number, (cursor, _) in results if cursor != b"0"}
