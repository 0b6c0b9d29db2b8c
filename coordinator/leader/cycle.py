"""The leader: it follows the ledger's feed and the clock, and hands out the work they call for."""

from functools import partial

from coordinator.backends import Backends
from coordinator.leader.announcer import Announcer
from coordinator.leader.board_runner import BoardRunner
from coordinator.leader.deliveries import Deliveries
from coordinator.leader.housekeeping import Housekeeping
from coordinator.leader.job_runner import JobRunner
from coordinator.leader.removal import remove_leaderboard
from coordinator.leader.repairs import Repairs
from coordinator.leader.retention import Retention
from coordinator.leader.timers import Timers
from coordinator.leader.upkeep import Upkeep
from coordinator.leader.workers import Subject
from rankband.ledger.catalog.feed import RETENTION_SECONDS, Catalog, Changes
from rankband.ledger.catalog.outages import PULSE_SECONDS
from rankband.ledger.players.suspects import copy_suspects
from rankband.model.boards import State
from rankband.tasks import Tasks

_ROUND_SECONDS = 0.25
# Each look at a large board reads all of its bands.
_BALANCING_SECONDS = 2
_COUNTING_SECONDS = _INDEXING_SECONDS = 10


class Leader:
    def __init__(self, backends: Backends, tasks: Tasks) -> None:
        self.backends, self._tasks = backends, tasks
        self.catalog = Catalog(backends.ledger.servers, self._note_changes)
        self._timers = Timers(self.catalog)
        self._runner = BoardRunner(backends, self.catalog, tasks)
        self.workers = self._runner.workers
        self._repairs = Repairs(self._runner)
        retention = Retention(self._runner)
        self._jobs = JobRunner(self._runner, self._repairs, self._timers, retention)
        self._announcer = Announcer(backends, self.catalog, self.workers)
        self.upkeep = Upkeep(self._runner, self._timers, retention)
        self.housekeeping = Housekeeping(backends, self.catalog, self.workers)
        self.deliveries = Deliveries(backends, tasks)

    def start(self) -> None:
        """Each step has its own loop, so that a server that is down holds up only what needs it."""
        repeat, backends = self._tasks.repeat, self.backends
        backends.topology.on_trouble = repeat("leader", self.follow_catalog, _ROUND_SECONDS).ring
        announcing = repeat("announcing", self._announcer.announce, _ROUND_SECONDS)

        def announce_soon(name: str) -> None:
            self._announcer.note_change(name)
            announcing.ring()

        backends.registry.on_change = announce_soon
        repeat("dropping bands", self.housekeeping.drop_retired, _ROUND_SECONDS)
        repeat("sweeping nodes", self.housekeeping.sweep_nodes, 1)
        repeat("timers", self.upkeep.request_due, _ROUND_SECONDS)
        repeat("balancing", self.upkeep.request_balancing, _BALANCING_SECONDS)
        repeat("pruning", self.housekeeping.prune_catalog, RETENTION_SECONDS)
        repeat("indexing names", backends.ledger.profiles.index_names, _INDEXING_SECONDS)
        if not backends.ledger.is_rehearsal:
            repeat("delivering", self.deliveries.start_due, 1)
        repeat("counting deliveries", self.deliveries.count, _COUNTING_SECONDS)
        for server in range(len(backends.ledger.servers.all)):
            repeat("following heads", partial(self.follow_heads, server), _ROUND_SECONDS)
            repeat("pulse", partial(self.keep_pulse, server), PULSE_SECONDS)
            repeat("pruning", partial(self.housekeeping.prune_batches, server), RETENTION_SECONDS)
            if server:
                copy = partial(copy_suspects, backends.ledger.servers, server)
                repeat("copying the blocklist", copy, _ROUND_SECONDS)

    def is_ready(self) -> bool:
        """Whether every node is up and holds its replicas."""
        return self.backends.nodes.all_up() and self._repairs.are_done()

    async def follow_catalog(self) -> None:
        """Starts the repairs and the jobs that have been asked for since the last call."""
        # Taken before the refresh, so that the catalog knows the boards that they are about.
        troubled = self.backends.topology.take_troubled()
        jobs = await self._jobs.read_new()
        await self.catalog.refresh()
        self._repairs.request_needed(troubled)
        self._jobs.start(jobs)

    async def follow_heads(self, server: int) -> None:
        """Learns which boards have been written to on one ledger server."""
        heads, whole = await self.catalog.new_heads(server)
        self._timers.note_heads(heads, self.backends.clock())
        if whole and server:
            # It may have been set back, under nodes that are now ahead of it.
            self._repairs.check_all_again()

    async def keep_pulse(self, server: int) -> None:
        """Records that a ledger server is up, so that a quiet time is not taken for an outage."""
        await self.backends.ledger.boards.keep_pulse(server, self.backends.clock())

    def _note_changes(self, changes: Changes) -> None:
        self.backends.registry.note_changes(changes)
        self._timers.note(changes, self.backends.clock())
        self._jobs.note(changes)
        for board in changes.boards:
            if board.is_indexed:
                self._repairs.request(board.id)
            if board.state in (State.SEALED, State.PURGING):
                self.upkeep.request_freeze(board.id)
        for id, leaderboard in changes.leaderboards.items():
            if leaderboard is None:
                work = partial(remove_leaderboard, self._runner, self._timers, id)
                name = "removing a deleted leaderboard"
                self.workers.request(self.workers.jobs, Subject("leaderboard", id), name, work)
