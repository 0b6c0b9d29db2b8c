"""The leader: it follows the ledger's feed and the clock, and asks for the work that they call for.

Each piece of work reads its board afresh when it starts, so asking twice or too late does no harm.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import islice

from coordinator import balancing
from coordinator.agenda import Agenda, current_periods, is_closed_early
from coordinator.freezing import Freezer
from coordinator.generations import Generations
from coordinator.housekeeping import Housekeeping
from coordinator.job_runner import JobRunner
from coordinator.parts import Parts
from coordinator.players import Duty
from coordinator.workers import Lane, Workers
from rankband import limits
from rankband.archive.store import folder_of
from rankband.errors import NotFound
from rankband.ledger.feed import RETENTION_SECONDS, Catalog, Changes
from rankband.ledger.outages import PULSE_SECONDS
from rankband.model.boards import State
from rankband.model.rules import Leaderboard
from rankband.tasks import Tasks

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.25
_REVIEWS_PER_ROUND = 500
# In case the topology has lost some.
_ANNOUNCING_ALL_SECONDS = 2.0


class Leader:
    def __init__(self, parts: Parts, tasks: Tasks) -> None:
        self._parts = parts
        self._ledger = parts.ledger
        self._tasks = tasks
        self._catalog = Catalog(parts.ledger.servers, self._note_changes)
        self._agenda = Agenda(self._catalog)
        self.workers = Workers(tasks)
        self._repairs = self.workers.add_lane(16)
        self.jobs = JobRunner(parts, self._catalog, self._agenda, self.workers, self)
        self._chores = self.workers.add_lane(2)
        self._reopenings = self.workers.add_lane(4)
        self.housekeeping = Housekeeping(parts, self._catalog, self.workers.busy)
        self._at_work: dict[int, set[asyncio.Future[None]]] = defaultdict(set)
        self._unannounced: set[str] = set()
        self._announced_all_at = -math.inf
        self._situation: object = None
        self._skews: dict[int, float] = {}
        self._unchecked_in_this_situation: set[int] = set()

    def start(self) -> None:
        repeat, parts = self._tasks.repeat, self._parts
        parts.topology.on_trouble = repeat("leader", self._follow, _ROUND_SECONDS).ring
        announcing = repeat("announcing", self._announce, _ROUND_SECONDS)

        def announce_soon(name: str) -> None:
            self._unannounced.add(name)
            announcing.ring()

        parts.atlas.on_change = announce_soon
        repeat("dropping bands", self.housekeeping.drop_retired, _ROUND_SECONDS)
        repeat("sweeping nodes", self.housekeeping.sweep_nodes, 1)
        repeat("agenda", self.keep_agenda, _ROUND_SECONDS)
        repeat("pruning", self.housekeeping.prune_catalog, RETENTION_SECONDS)
        # Each server apart, so that one that is down holds up nothing but its own partitions.
        for server in range(len(self._ledger.servers.all)):
            repeat("following heads", partial(self.follow_heads, server), _ROUND_SECONDS)
            repeat("pulse", partial(self._keep_pulse, server), PULSE_SECONDS)
            repeat("pruning", partial(self.housekeeping.prune_batches, server), RETENTION_SECONDS)

    def is_ready(self) -> bool:
        """Whether every node is up and holds its shares."""
        return (
            self._parts.nodes.all_up()
            and self._parts.placement.situation() == self._situation
            and not self._unchecked_in_this_situation
        )

    def worst_skew(self) -> float:
        """Among large boards, when each was last looked at."""
        self._skews = {id: one for id, one in self._skews.items() if id in self._catalog.boards}
        return max(self._skews.values(), default=1.0)

    async def _follow(self) -> None:
        # Taken before the refresh, so that the catalog knows the boards that they are about.
        troubled = self._parts.topology.take_troubled()
        jobs = await self.jobs.read_new()
        await self._catalog.refresh()
        if (situation := self._parts.placement.situation()) != self._situation:
            self._situation = situation
            troubled = {board.id for board in self._catalog.boards.values() if board.is_indexed}
            self._unchecked_in_this_situation = set(troubled)
        for board_id in troubled & self._catalog.boards.keys():
            self.ask_for_repair(board_id)
        self.jobs.start(jobs)

    async def follow_heads(self, server: int) -> None:
        heads, whole = await self._catalog.new_heads(server)
        self._agenda.note_heads(heads, self._parts.clock())
        if whole and server:
            # It may have been set back, under nodes that are now ahead of it.
            self._situation = None

    async def _keep_pulse(self, server: int) -> None:
        await self._ledger.boards.keep_pulse(server, self._parts.clock())

    async def _announce(self) -> None:
        topology = self._parts.topology
        if self._catalog.tick:
            changed, self._unannounced, now = self._unannounced, set(), time.monotonic()
            only = changed if now - self._announced_all_at < _ANNOUNCING_ALL_SECONDS else None
            # After a failure, the next round takes them all.
            last, self._announced_all_at = self._announced_all_at, -math.inf
            await self._parts.atlas.announce(self._catalog.tick, only)
            self._announced_all_at = now if only is None else last
        failing = islice(self.workers.failures.items(), limits.REPORTED_PROBLEMS)
        failures = tuple(f"{name}: {why}" for (_, name), why in failing)
        at_work = self.workers.progress.items()
        running = tuple((name, one.step, one.done, one.total) for name, one in at_work)
        if (failures, running) != (topology.me.failures, topology.me.running):
            await topology.tell(failures, running)

    def _note_changes(self, changes: Changes) -> None:
        self._parts.atlas.note_changes(changes)
        self._agenda.note(changes, self._parts.clock())
        self.jobs.note(changes)
        for board in changes.boards:
            if board.is_indexed:
                self.ask_for_repair(board.id)
            if board.state in (State.SEALED, State.PURGING):
                self._ask(self._chores, board.id, "freezing", self._freeze)
        for id, leaderboard in changes.leaderboards.items():
            if leaderboard is None:
                # No board has a negative id.
                name = "removing a deleted leaderboard"
                self.workers.request(self.jobs.lane, -id, name, partial(self._remove, id))

    async def keep_agenda(self) -> None:
        now, agenda = self._parts.clock(), self._agenda
        agenda.note_time(now)
        for board_id, due_at in agenda.to_plan_from(now):
            self._ask(self._chores, board_id, "planning", partial(self._plan, due_at))
        for board_id in agenda.to_close(now):
            self._ask(self._chores, board_id, "freezing", self._freeze)
        for board_id in agenda.to_publish(now):
            self._ask(self._chores, board_id, "publishing", partial(self._freeze, revisions=True))
        for board_id in agenda.to_balance(now):
            self._ask(self._chores, board_id, "balancing", self._balance)
        if leaderboards := agenda.to_review(now, _REVIEWS_PER_ROUND):
            try:
                await self._review(leaderboards, now)
            except Exception:
                agenda.review_again(leaderboards, now)
                raise

    async def _review(self, leaderboards: list[Leaderboard], now: int) -> None:
        """Undoes what a clock that was ahead has done to the periods that are running."""
        for one in leaderboards:
            if one.has_season_from_the_future(now):
                name, work = f"correcting the seasons of {one.name}", partial(self._pull_back, one)
                self.workers.request(self._reopenings, -one.id, name, work)
        running = [(one, period) for one in leaderboards for period in current_periods(one, now)]
        for board_id in await self._ledger.boards.closed_among(running):
            self._ask(self._reopenings, board_id, "reopening", self._reopen)

    async def _pull_back(self, leaderboard: Leaderboard) -> None:
        with suppress(NotFound):
            await self._ledger.catalog.pull_back_seasons(leaderboard, self._parts.clock())

    async def _reopen(self, generations: Generations) -> None:
        leaderboard, board = generations.leaderboard, generations.board
        if is_closed_early(leaderboard, board, self._parts.clock()):
            log.warning("%s was closed before its end, by a wrong clock; reopening it", generations)
            freezer = Freezer(self._parts, leaderboard, board)
            await freezer.reopen()
            await _repair(Generations(self._parts, leaderboard, freezer.board))
            await freezer.delete_earlier_revisions()

    def _ask(self, lane: Lane, board_id: int, name: str, duty: Duty) -> None:
        work = partial(self.on_board, board_id, duty)
        self.workers.request(lane, board_id, f"{name} {self.label(board_id)}", work)

    def label(self, board_id: int) -> str:
        if board := self._catalog.boards.get(board_id):
            return str(
                Generations(self._parts, self._catalog.leaderboards[board.leaderboard_id], board)
            )
        return "a frozen board"

    def ask_for_repair(self, board_id: int) -> None:
        async def repair() -> None:
            # A change to the nodes meanwhile brings a new set, which this look does not settle.
            unchecked = self._unchecked_in_this_situation
            await self.on_board(board_id, _repair)
            unchecked.discard(board_id)

        self.workers.request(self._repairs, board_id, f"loading {self.label(board_id)}", repair)

    async def on_board(self, board_id: int, duty: Duty) -> None:
        """Deleting the leaderboard ends the duty, or keeps it from starting."""
        board = await self._ledger.boards.get(board_id)
        leaderboard = self._catalog.leaderboards.get(board.leaderboard_id) if board else None
        if board is None or leaderboard is None:
            return
        running = asyncio.ensure_future(duty(Generations(self._parts, leaderboard, board)))
        self._at_work[leaderboard.id].add(running)
        try:
            await running
        except asyncio.CancelledError, NotFound:
            if self._tasks.stopping:
                raise
        finally:
            self._at_work[leaderboard.id].discard(running)
            if not self._at_work[leaderboard.id]:
                del self._at_work[leaderboard.id]

    async def _freeze(self, generations: Generations, revisions: bool = False) -> None:
        leaderboard, board = generations.leaderboard, generations.board
        if is_closed_early(leaderboard, board, self._parts.clock()):
            await self._reopen(generations)
            return
        if board.state is State.LIVE:
            now = self._parts.clock()
            sealed = await self._ledger.boards.seal(leaderboard, board, now)
            if isinstance(sealed, int):
                self._agenda.postpone_closing(board.id, now, until=sealed)
                return
            board = sealed
        await Freezer(self._parts, leaderboard, board).finish(revisions)

    async def _plan(self, due_at: int, generations: Generations) -> None:
        if generations.board.is_indexed:
            await balancing.stage_next_period(generations, unless_made_since=due_at)

    async def _balance(self, generations: Generations) -> None:
        board, started = generations.board, self._parts.clock()
        if board.state is State.LIVE and not self._agenda.is_resting(board.id, started):
            self._skews[board.id], moved = await balancing.rebalance_if_needed(generations)
            if moved is not None:
                self._agenda.rest(board.id, started, self._parts.clock(), helped=moved)

    async def _remove(self, leaderboard_id: int) -> None:
        if running := self._at_work.get(leaderboard_id):
            for duty in running:
                duty.cancel()
            await asyncio.wait(running)
        if deleted := await self._ledger.catalog.remains_of(leaderboard_id):
            while page := await self._ledger.boards.page(deleted, "", 0, limits.LIST_ENTRIES):
                for board, _ in page:
                    self._agenda.forget(board.id)
                    await Generations(self._parts, deleted, board).retire()
                    await self._ledger.boards.remove(deleted, board)
            await asyncio.to_thread(self._parts.archive.delete_folder, folder_of(deleted))
            await self._ledger.catalog.purge(deleted)


async def _repair(generations: Generations) -> None:
    if generations.board.is_indexed:
        await balancing.keep_whole(generations)
