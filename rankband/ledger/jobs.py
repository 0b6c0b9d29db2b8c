"""Long admin work, kept in the ledger so that it outlives its caller and a restart."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import msgpack

from rankband.errors import RankbandError, Unavailable, error_for
from rankband.ledger.database import Row, Transaction
from rankband.ledger.servers import Servers

_OK = "OK"
_FIRST_POLL_SECONDS = 0.002
_SLOWEST_POLL_SECONDS = 0.05


class JobKind(StrEnum):
    REBALANCE = "rebalance"
    # Plans the next period's bands, unless an operator has.
    STAGE = "stage"
    REBUILD = "rebuild"
    VERIFY = "verify"
    THAW = "thaw"
    PUBLISH = "publish"
    # These two are about a player, not a board.
    REFOLD = "refold"
    ERASE = "erase"


class PlayerJob(NamedTuple):
    player: bytes
    # 0 for all of them.
    leaderboard_id: int
    # What makes an erasure's stand-ins its own.
    token: str = ""
    # Those of a voided event, or of erased events that may be gone.
    board_ids: Sequence[int] = ()

    def encode(self) -> bytes:
        return msgpack.packb(self)

    @classmethod
    def decode(cls, request: bytes) -> "PlayerJob":
        return cls(*msgpack.unpackb(request))


class Job(NamedTuple):
    id: int
    board_id: int
    kind: str
    request: bytes

    @property
    def name(self) -> str:
        return f"{self.kind} job {self.id}"


class JobStore:
    def __init__(self, servers: Servers) -> None:
        self._read, self._edit = servers.home.read, servers.edit

    def add(self, board_ids: Iterable[int], kind: JobKind, request: bytes) -> Awaitable[list[int]]:
        return self._edit(lambda tx: [insert_job(id, kind, request, tx) for id in board_ids])

    def waiting_after(self, job_id: int) -> Awaitable[list[Job]]:
        return self._read(lambda tx: [Job(*row) for row in tx.rows("waiting_jobs", job_id)])

    def request_of(self, id: int) -> Awaitable[bytes | None]:
        """None once the job has ended."""
        return self._read(lambda tx: tx.value("waiting_request", id))

    def save_request(self, id: int, request: bytes) -> Awaitable[int]:
        return self._edit(lambda tx: tx.change("save_request", id, request))

    def finish(self, id: int, result: bytes | RankbandError) -> Awaitable[int]:
        ended = (
            (_OK, result) if isinstance(result, bytes) else (result.status, f"{result}".encode())
        )
        return self._edit(lambda tx: tx.change("finish_job", id, *ended, tx.tick, b""))

    async def results(self, ids: Sequence[int], meanwhile: Callable[[], None]) -> list[bytes]:
        """Waits for jobs that were added together, and gives their replies or raises an error."""
        replies: dict[int, bytes] = {}
        pause = _FIRST_POLL_SECONDS
        # All are polled each time, since the result of one that has ended is not kept for long.
        while waiting := [id for id in ids if id not in replies]:
            meanwhile()
            await asyncio.sleep(pause)
            pause = min(2 * pause, _SLOWEST_POLL_SECONDS)
            rows = await self._read(partial(_read_results, waiting))
            if len(rows) < len(waiting):
                raise Unavailable("the job ended, but its result is no longer kept")
            for id, status, result in rows:
                if status == _OK:
                    replies[id] = result
                elif status is not None:
                    raise error_for(status, result.decode())
        return [replies[id] for id in ids]

    def prune(self, through_tick: int) -> Awaitable[int]:
        return self._edit(lambda tx: tx.change("prune_jobs", through_tick))


def insert_job(board_id: int, kind: JobKind, request: bytes, tx: Transaction) -> int:
    return int(tx.value("insert_job", board_id, kind.value, request, tx.tick))


def _read_results(ids: list[int], tx: Transaction) -> list[Row]:
    return tx.rows("job_results", json.dumps(ids))
