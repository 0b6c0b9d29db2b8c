"""Takes a board from sealed to frozen, and back into the ledger for a correction.

The ledger records each step before the next begins, so the work resumes after a crash at any point.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter

from coordinator.backends import Backends
from coordinator.generations import Generations
from coordinator.leader.pruning import Pruning
from rankband.archive.read import Cache, FrozenBoard, check_archive, fingerprint
from rankband.archive.store import damaged, folder_of
from rankband.archive.write import GROUP_ROWS, revision_prefix, write_archive
from rankband.errors import DataLoss, FailedPrecondition, RankbandError, Unavailable
from rankband.ledger.leagues.results import save_moves
from rankband.ledger.standings import Snapshot
from rankband.model.boards import Archived, Board, State
from rankband.model.changes import START
from rankband.model.fold import Standing
from rankband.model.keys import TAG_BYTES
from rankband.model.rules import Leaderboard
from rankband.v1 import admin_pb2 as pb

# Long enough for every router to have learned of a new file.
_READERS_MOVE_ON_SECONDS = 1.0


class Freezer:
    def __init__(self, backends: Backends, leaderboard: Leaderboard, board: Board) -> None:
        self._backends = backends
        self._ledger = backends.ledger
        self._leaderboard = leaderboard
        self.board = board

    async def finish(self, revisions_too: bool = False) -> None:
        """Goes on from wherever the board is to frozen. A live board stays live."""
        state = self.board.state
        if state is State.SEALED or (state is State.REVISING and revisions_too):
            await self._publish()
        if self.board.state is State.PURGING:
            await self._purge()

    async def thaw(self) -> None:
        await self.finish()
        if self.board.state is State.FROZEN:
            async with self._putting_back(self._archived_standings()):
                self.board = await self._ledger.boards.set_state(self.board, State.REVISING)

    async def correct(self, amend: Callable[[Board], Awaitable[None]]) -> None:
        """Makes a revision. `amend` changes the standings before any backfill can reach them."""
        async with self._putting_back(self._archived_standings()):
            await amend(replace(self.board, state=State.REVISING))
            self.board = await self._ledger.boards.set_state(self.board, State.REVISING)
        await self.finish(revisions_too=True)

    async def reopen(self) -> None:
        """For a board that was closed by a clock that was ahead."""
        if not self.board.is_indexed:
            await self.thaw()
        self.board = await self._ledger.boards.reopen(
            self._leaderboard, self.board, self._backends.clock()
        )

    async def rebuild(self) -> int:
        """Writes the archive afresh from the events. Gives the number of players."""
        await self.finish(revisions_too=True)
        async with self._refolded() as standings, self._putting_back(standings):
            await self._publish()
        await self._purge()
        return self.board.archived.players if self.board.archived else 0

    async def delete_earlier_revisions(self) -> None:
        await self._ledger.boards.forget_earlier_revisions(self.board)
        folder = folder_of(self._leaderboard, self.board)
        await self._delete_orphan_files(f"{folder}/", _READERS_MOVE_ON_SECONDS)

    async def verify(self) -> pb.VerifyResponse:
        if self.board.state is State.REVISING:
            raise FailedPrecondition(
                f"{self.board.period} has a backfill that is not published yet;"
                " finish the import, or call PublishRevisions"
            )
        report, expected = pb.VerifyResponse(), 0
        async with self._refolded() as refolded:
            async for standings in refolded:
                report.players += len(standings)
                expected += fingerprint(held[0] + player for player, held in standings.items())
        try:
            await self._check(self.board.archived, expected)
        except DataLoss as problem:
            report.problem_count = 1
            report.problems.append(str(problem))
        return report

    async def _publish(self) -> None:
        leaderboard, frozen = self._leaderboard, self.board
        async with self._ledger.standings.snapshot(leaderboard, frozen) as snapshot:
            revising = frozen.state is State.REVISING
            if not revising or snapshot.version != START * leaderboard.partitions:
                frozen = replace(frozen, revision=frozen.revision + revising)
                frozen = replace(frozen, archived=await self._write(frozen, snapshot))
        boards, now = self._ledger.boards, self._backends.clock()
        if published := await boards.publish(leaderboard, frozen, snapshot.version, now):
            self.board = published
        else:
            raise Unavailable(
                f"{frozen.period} was changed by a backfill while it was being frozen"
            )

    async def _write(self, board: Board, snapshot: Snapshot) -> Archived | None:
        if not snapshot.players:
            return None
        # What earlier attempts left behind must not pile up while the store is failing.
        # Nor may the files of a board that was reopened outlast its next freeze.
        prefix = revision_prefix(self._leaderboard, board)
        is_first = board.state is State.SEALED
        await self._delete_orphan_files(
            f"{folder_of(self._leaderboard, board)}/" if is_first else prefix
        )
        expected = 0
        async for chunk in snapshot.chunks():
            expected += fingerprint(chunk.sort_keys())
        archived = await write_archive(self._backends.archive, self._leaderboard, board, snapshot)
        await self._check(archived, expected)
        if self._leaderboard.league:
            await self._save_moves(archived)
        return archived

    async def _save_moves(self, archived: Archived) -> None:
        where = self._backends.archive, Cache(0), self._leaderboard, archived
        runs = (await asyncio.to_thread(FrozenBoard, *where)).ranked_runs(b"", GROUP_ROWS)
        save = partial(save_moves, self._ledger.servers, self._leaderboard, self.board.period)
        unfinished: list[bytes] = []
        while run := await asyncio.to_thread(next, runs, None):
            by_tag = groupby(unfinished + [key for key, _, _ in run], itemgetter(slice(TAG_BYTES)))
            *cohorts, unfinished = (list(keys) for _, keys in by_tag)
            await save(cohorts)
        await save([unfinished])

    async def _check(self, archived: Archived | None, expected: int) -> None:
        store, found = self._backends.archive, 0
        if archived:
            found = await asyncio.to_thread(check_archive, store, self._leaderboard, archived)
        if found != expected:
            raise damaged(archived.stem if archived else "", "it differs from the ledger")

    async def _purge(self) -> None:
        await Generations(self._backends, self._leaderboard, self.board).retire()
        await self._ledger.boards.purge_standings(self._leaderboard, self.board)
        await self._delete_orphan_files(
            revision_prefix(self._leaderboard, self.board), _READERS_MOVE_ON_SECONDS
        )
        self.board = await self._ledger.boards.set_state(self.board, State.FROZEN)

    async def _delete_orphan_files(self, prefix: str, pause_seconds: float = 0) -> None:
        """Deletes files that the ledger does not point to."""
        store = self._backends.archive
        kept = self.board.archived.stem if self.board.archived else None
        names = await asyncio.to_thread(store.names_in, prefix.rpartition("/")[0])
        orphans = [n for n in names if n.startswith(prefix) and n.rpartition(".")[0] != kept]
        if orphans:
            await asyncio.sleep(pause_seconds)
            # To a leader that has been replaced, its successor's files look like orphans.
            await self._ledger.boards.confirm(self.board)
        for name in orphans:
            await asyncio.to_thread(store.delete, name)

    @asynccontextmanager
    async def _refolded(self) -> AsyncIterator[AsyncIterator[dict[bytes, Standing]]]:
        pruning = Pruning(self._backends, self._leaderboard)
        async with pruning.turn:
            read = partial(pruning.events_in, self.board.period)
            yield self._ledger.restoring.refold(self._leaderboard, self.board, read)

    @asynccontextmanager
    async def _putting_back(
        self, standings: AsyncIterator[dict[bytes, Standing]]
    ) -> AsyncIterator[None]:
        """Inside, a frozen board's standings are in the ledger. A failure takes them out again."""
        # An attempt that a crash cut short may have got halfway.
        await self._ledger.boards.purge_standings(self._leaderboard, self.board)
        try:
            async for some in standings:
                await self._ledger.restoring.put_back(self._leaderboard, self.board, some)
            yield
        except RankbandError:
            # A commit that reported a failure may still have gone through.
            if await self._ledger.boards.get(self.board.id) == self.board:
                await self._ledger.boards.purge_standings(self._leaderboard, self.board)
            raise

    async def _archived_standings(self) -> AsyncIterator[dict[bytes, Standing]]:
        if archived := self.board.archived:
            where = self._backends.archive, Cache(0), self._leaderboard, archived
            groups = (await asyncio.to_thread(FrozenBoard, *where)).standings()
            while standings := await asyncio.to_thread(next, groups, None):
                yield standings
