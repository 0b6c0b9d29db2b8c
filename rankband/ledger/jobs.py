"""Long admin work, kept in the ledger so that it outlives its caller and a restart."""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import msgpack

from rankband.errors import Aborted, DataLoss, NotFound, RankbandError, Unavailable, error_for
from rankband.ledger.database import Row, Transaction
from rankband.ledger.servers import Servers
from rankband.limits import INT64_MAX

_OK = "OK"
_FIRST_POLL_SECONDS = 0.002
_SLOWEST_POLL_SECONDS = 0.05
_SECONDS_PER_JOB, _GATHERING_SECONDS = 0.0005, 0.25


class JobKind(StrEnum):
    REBALANCE = "rebalance"
    # Plans the next period's bands, unless an operator has.
    STAGE = "stage"
    REBUILD = "rebuild"
    VERIFY = "verify"
    THAW = "thaw"
    PUBLISH = "publish"
    # Moves players' standings to their home regions: some players', or all in new regions.
    REHOME = "rehome"
    # These are about a player, not a board.
    REFOLD = "refold"
    ERASE = "erase"
    MERGE = "merge"
    # Puts their pruned events back into the ledger.
    UNPRUNE = "unprune"


class PlayerJob(NamedTuple):
    player: bytes
    # 0 for all of them.
    leaderboard_id: int
    # What makes an erasure's stand-ins its own.
    token: str = ""
    # Those of a voided event, or of erased events that may be gone.
    board_ids: Sequence[int] = ()
    # Those where an erasure's stand-in is in place.
    replaced_on: Sequence[int] = ()
    # The ids that were merged into an erased player's.
    guests: Sequence[bytes] = ()

    def encode(self) -> bytes:
        return msgpack.packb(self)

    @classmethod
    def decode(cls, request: bytes) -> PlayerJob:
        return cls(*msgpack.unpackb(request))


class RehomeJob(NamedTuple):
    made_at: int
    # Each player, with the region that they have left.
    moved: Sequence[tuple[bytes, str]] = ()
    # Or the regions that a leaderboard has gained. The job is then on one of its boards.
    regions: Sequence[str] = ()

    def encode(self) -> bytes:
        return msgpack.packb(self)

    @classmethod
    def decode(cls, request: bytes) -> RehomeJob:
        return cls(*msgpack.unpackb(request, use_list=False))


class Job(NamedTuple):
    id: int
    board_id: int
    kind: str
    request: bytes
    # Damage that its callers were told of. It goes on all the same.
    problem: bytes | None

    @property
    def is_about_a_player(self) -> bool:
        return self.kind in (JobKind.REFOLD, JobKind.ERASE, JobKind.MERGE, JobKind.UNPRUNE)

    @property
    def name(self) -> str:
        return f"{self.kind} job {self.id}"


class JobStore:
    def __init__(self, servers: Servers) -> None:
        self._read, self._edit = servers.home.read, servers.edit
        self._awaited = Counter[int]()
        self._poll: asyncio.Future[dict[int, Row] | Exception] | None = None

    async def add(self, board_ids: Iterable[int], kind: JobKind, request: bytes) -> list[int]:
        values = json.dumps(board_ids := list(board_ids)), kind.value, request
        rows = await self._edit(lambda tx: tx.rows("insert_jobs", *values, tx.tick))
        ids: dict[int, int] = dict(rows)
        return [ids[board_id] for board_id in board_ids]

    def waiting_after(self, job_id: int, limit: int = INT64_MAX) -> Awaitable[list[Job]]:
        return self._read(lambda tx: [Job(*row) for row in tx.rows("waiting_jobs", job_id, limit)])

    async def get(self, id: int) -> Job | None:
        """None once it has ended."""
        return next((job for job in await self.waiting_after(id - 1, 1) if job.id == id), None)

    async def cancel(self, id: int) -> None:
        """Its callers hear at once, and the leader stops it."""
        if not await self.finish(id, Aborted(f"job {id} has been cancelled")):
            raise NotFound(f"there is no job {id}, or it has ended")

    async def cancelled_among(self, ids: list[int]) -> list[int]:
        rows = await self._read(partial(_read_results, ids)) if ids else []
        return [id for id, status, _ in rows if status == Aborted.status]

    def report_damage(self, id: int, damage: DataLoss) -> Awaitable[int]:
        """Ends its callers' wait, and not the job."""
        return self._edit(lambda tx: tx.change("save_problem", id, f"{damage}".encode()))

    def save_request(self, id: int, request: bytes) -> Awaitable[int]:
        return self._edit(lambda tx: tx.change("save_request", id, request))

    def finish(self, id: int, result: bytes | RankbandError) -> Awaitable[int]:
        ended = (
            (_OK, result) if isinstance(result, bytes) else (result.status, f"{result}".encode())
        )
        return self._edit(lambda tx: tx.change("finish_job", id, *ended, tx.tick, b""))

    def waiting_rehomes(self, limit: int) -> Awaitable[list[Job]]:
        """The oldest of those about players."""
        return self._read(lambda tx: [Job(*row) for row in tx.rows("waiting_rehomes", limit)])

    def finish_all(self, ids: list[int]) -> Awaitable[int]:
        return self._edit(lambda tx: tx.change("finish_jobs", json.dumps(ids), _OK, tx.tick, b""))

    async def results(self, ids: Sequence[int], meanwhile: Callable[[], None]) -> list[bytes]:
        """Waits for jobs that were added together, and gives their replies or raises an error."""
        replies: dict[int, bytes] = {}
        pause = _FIRST_POLL_SECONDS
        self._awaited.update(ids)
        try:
            # All are polled each time, since the result of one that has ended is not kept for long.
            while waiting := [id for id in ids if id not in replies]:
                meanwhile()
                await asyncio.sleep(pause)
                pause = min(2 * pause, _SLOWEST_POLL_SECONDS)
                for id, (status, result) in (await self._states_of(waiting)).items():
                    if status == _OK:
                        replies[id] = result
                    elif result is not None:
                        raise error_for(status or DataLoss.status, result.decode())
        finally:
            self._awaited -= Counter(ids)
        return [replies[id] for id in ids]

    async def _states_of(self, ids: list[int]) -> dict[int, Row]:
        """Hundreds of callers can be waiting, so they share a read."""

        async def poll() -> dict[int, Row] | Exception:
            """It gives its failure, since all who waited for it may have left."""
            await asyncio.sleep(min(len(self._awaited) * _SECONDS_PER_JOB, _GATHERING_SECONDS))
            self._poll = None
            try:
                rows = await self._read(partial(_read_results, list(self._awaited)))
            except Exception as error:
                return error
            return {row[0]: row[1:] for row in rows}

        self._poll = self._poll or asyncio.ensure_future(poll())
        if isinstance(found := await asyncio.shield(self._poll), Exception):
            raise found
        if not all(map(found.__contains__, ids)):
            raise Unavailable("the job ended, but its result is no longer kept")
        return {id: found[id] for id in ids}

    def prune(self, through_tick: int) -> Awaitable[int]:
        return self._edit(lambda tx: tx.change("prune_jobs", through_tick))


def insert_job(kind: JobKind, request: bytes, tx: Transaction) -> int:
    """One that is not about a board."""
    [(_, id)] = tx.rows("insert_jobs", "[0]", kind.value, request, tx.tick)
    return int(id)


def _read_results(ids: list[int], tx: Transaction) -> list[Row]:
    return tx.rows("job_results", json.dumps(ids))
