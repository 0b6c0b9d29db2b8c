"""Carries a void, ban or erasure to all of a player's boards. Each step can be repeated."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from coordinator.backends import Backends
from coordinator.generations import Generations
from coordinator.leader.board_runner import Duty
from coordinator.leader.freezing import Freezer
from rankband import progress
from rankband.archive.read import Cache, FrozenBoard
from rankband.errors import DataLoss, UnknownLeaderboard
from rankband.ledger.jobs import Job, PlayerJob
from rankband.ledger.players.player_rows import Placed
from rankband.model.boards import Board, State
from rankband.model.changes import cursors_of
from rankband.model.groups import TOTALS
from rankband.model.ranking import Wanted
from rankband.model.rules import Leaderboard
from rankband.model.stand_ins import stand_in_between

# Runs a duty on a board when nothing else is being done to it.
InTurn = Callable[[int, Duty], Awaitable[None]]

_POLL_SECONDS = 0.05
_AT_A_TIME = 3
_CACHE_BYTES = 16 << 20


class PlayerCase:
    def __init__(self, backends: Backends, in_turn: InTurn, job: Job) -> None:
        self._backends = backends
        self._moderation = backends.ledger.moderation
        self._in_turn = in_turn
        self._job = job
        self._request = PlayerJob.decode(job.request)
        self._player = self._request.player
        # By board id. These must not hold up the other boards.
        self._damage: dict[int, DataLoss] = {}

    async def refold(self, leaderboards: Sequence[Leaderboard]) -> int:
        """Live boards first, since revisions take long. Gives the number of revisions."""
        over: dict[int, list[Placed]] = {}

        async def refold_one(leaderboard: Leaderboard) -> None:
            only = self._request.board_ids
            placed = await self._moderation.refold(leaderboard, self._player, only)
            for board in {one.board for one in placed if one.board.is_indexed}:
                await self._catch_up(Generations(self._backends, leaderboard, board))
            for one in placed:
                if one.board.state is not State.LIVE:
                    over.setdefault(one.board.id, []).append(one)

        if len(leaderboards) > 1:
            leaderboards = await self._moderation.leaderboards_of(self._player, leaderboards)
        await _a_few_at_a_time("folding leaderboards", leaderboards, refold_one)
        revised: list[Board] = []
        await self._revise_each(over, partial(self._revise, over, revised))
        self._report_damage()
        return len(revised)

    async def erase(self, leaderboards: Sequence[Leaderboard]) -> None:
        left = await self._moderation.leaderboards_of(self._player, leaderboards)
        while left:
            left = await self._erase_events(left)
        board_ids = self._request.board_ids

        async def clear(board_id: int) -> None:
            await self._in_turn(board_id, self._clear_index)

        # A rebuild may have brought a row back from the events before they went.
        boards = await self._moderation.boards_among(board_ids)
        await self._revise_each([b.id for b in boards if b.state is not State.LIVE], self._replace)
        if self._job.problem:
            # The rest was done the first time, and it empties every router's caches.
            self._report_damage()
        await _a_few_at_a_time("clearing the nodes", board_ids, clear)
        await self._moderation.finish_erasing(self._player)
        self._report_damage()

    async def _revise_each(self, board_ids: Collection[int], duty: Duty) -> None:
        """One after another, since other leaderboards' backfills wait for the same workers."""
        made = progress.begin("revising frozen boards", len(board_ids))
        for board_id in board_ids:
            try:
                await self._in_turn(board_id, duty)
            except DataLoss as damage:
                self._damage[board_id] = damage
            made.done += 1

    def _report_damage(self) -> None:
        for damage in self._damage.values():
            raise damage

    async def _revise(
        self, refolded: dict[int, list[Placed]], revised: list[Board], generations: Generations
    ) -> None:
        leaderboard, freezer = generations.leaderboard, await self._frozen(generations)
        placed, revision = refolded[freezer.board.id], freezer.board.revision
        if any(one.board != freezer.board for one in placed):
            placed = await self._refold(generations)
        if freezer.board.state is State.FROZEN:
            keys = {standing[0] + member for _, member, standing in placed if standing}
            if keys == set(await self._archived_keys(leaderboard, freezer.board)):
                return
            await freezer.thaw()
            await self._refold(generations)
        await freezer.finish(revisions_too=True)
        if freezer.board.revision > revision:
            revised.append(freezer.board)

    async def _erase_events(self, leaderboards: Sequence[Leaderboard]) -> list[Leaderboard]:
        """Gives those to try again. Events stay if a board is damaged: it is rebuilt from them."""
        boards: dict[Leaderboard, list[Board]] = {}
        again: list[Leaderboard] = []

        async def find_boards(leaderboard: Leaderboard) -> None:
            boards[leaderboard] = await self._moderation.boards_of(leaderboard, self._player)

        async def erase(leaderboard: Leaderboard) -> None:
            handled, now = boards[leaderboard], self._backends.clock()
            if self._damage.keys().isdisjoint(board.id for board in handled) and not (
                await self._moderation.erase_events(leaderboard, self._player, handled, now)
            ):
                again.append(leaderboard)

        await _a_few_at_a_time("finding boards", leaderboards, find_boards)
        found = [board for some in boards.values() for board in some]
        over = [board.id for board in found if board.state is not State.LIVE]
        await self._revise_each(over, self._replace)
        # On record before any event goes, since it is the events that tell of the boards.
        request = self._request
        self._request = request._replace(
            board_ids=sorted({*request.board_ids, *(board.id for board in found)}),
            replaced_on=sorted({*request.replaced_on, *over - self._damage.keys()}),
        )
        await self._backends.ledger.jobs.save_request(self._job.id, self._request.encode())
        await _a_few_at_a_time("erasing events", list(boards), erase)
        return again

    async def _replace(self, generations: Generations) -> None:
        if generations.board.state is State.LIVE:
            return
        leaderboard, freezer = generations.leaderboard, await self._frozen(generations)
        await freezer.finish(revisions_too=True)
        if keys := await self._archived_keys(leaderboard, board := freezer.board):
            stand_ins = dict.fromkeys(keys, b"")
            # Otherwise the rows are a rebuild's, from the events that were not yet erased.
            if board.id not in self._request.replaced_on:
                stand_ins = await asyncio.to_thread(self._stand_ins_for, leaderboard, board, keys)
            await freezer.thaw()
            await self._moderation.replace(leaderboard, freezer.board, self._player, stand_ins)
            await freezer.finish(revisions_too=True)
        await freezer.delete_earlier_revisions()

    async def _clear_index(self, generations: Generations) -> None:
        """A copy that misses the removal can then only be loaded afresh."""
        leaderboard, board, nodes = generations.leaderboard, generations.board, self._backends.nodes
        through = b"\xff"
        if board.is_indexed:
            version = await self._backends.ledger.standings.version(leaderboard, board)
            through = cursors_of(version)[leaderboard.partition_of(self._player)]
            await self._catch_up(generations)
        await self._moderation.forget_batches(leaderboard, board, self._player, through)
        # Earlier generations still have the player, and the leader is about to drop them.
        while any(all(map(nodes.is_up, old.nodes)) for old in generations.layout().retired):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    async def _frozen(self, generations: Generations) -> Freezer:
        freezer = Freezer(self._backends, generations.leaderboard, generations.board)
        await freezer.finish()
        return freezer

    async def _refold(self, generations: Generations) -> list[Placed]:
        only = [generations.board.id]
        return await self._moderation.refold(generations.leaderboard, self._player, only)

    async def _catch_up(self, generations: Generations) -> None:
        if generations.layout().current:
            await generations.catch_up()

    async def _archived_keys(self, leaderboard: Leaderboard, board: Board) -> list[bytes]:
        def read() -> list[bytes]:
            grouping, frozen = leaderboard.grouping, self._open(leaderboard, board)
            found = frozen.ranks(frozen.members_between(*grouping.member_range(self._player)))
            # A group may have the player's name.
            return [key for key, _, _ in found.values() if grouping.name_in(key) != TOTALS]

        return await asyncio.to_thread(read) if board.archived else []

    def _stand_ins_for(
        self, leaderboard: Leaderboard, board: Board, keys: Sequence[bytes]
    ) -> dict[bytes, bytes]:
        """The ids of players equal in score and time can decide ranks, and a league's moves."""
        is_order_free = leaderboard.shares_ties and not leaderboard.league
        width, frozen = leaderboard.key_format.prefix_bytes, self._open(leaderboard, board)
        # An event counts once on a leaderboard, so each board needs a stand-in of its own.
        token = f"{self._request.token}-{board.id}"

        def stand_in_for(key: bytes) -> bytes:
            near = () if is_order_free else frozen.board_slice(Wanted(key, 2, 3)).ranked_keys
            equals = (other[width:] for other, _, _ in near if other[:width] == key[:width])
            # An attempt that was cut short may have put this very stand-in there.
            rivals = [
                one
                for one in map(leaderboard.grouping.player_of, equals)
                if not one.endswith(token.encode())
            ]
            before = max((one for one in rivals if one < self._player), default=None)
            after = min((one for one in rivals if one > self._player), default=None)
            return stand_in_between(before, after, token)

        return {key: stand_in_for(key) for key in sorted(keys)}

    def _open(self, leaderboard: Leaderboard, board: Board) -> FrozenBoard:
        assert board.archived is not None
        return FrozenBoard(self._backends.archive, Cache(_CACHE_BYTES), leaderboard, board.archived)


async def _a_few_at_a_time[T](
    step: str, items: Sequence[T], work: Callable[[T], Awaitable[None]]
) -> None:
    """Each is several round trips. A leaderboard that has been deleted meanwhile needs nothing."""
    made, remaining = progress.begin(step, len(items)), iter(items)

    async def take_turns() -> None:
        for item in remaining:
            with suppress(UnknownLeaderboard):
                await work(item)
            made.done += 1

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(_AT_A_TIME):
                group.create_task(take_turns())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
