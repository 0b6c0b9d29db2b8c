"""Long admin work, kept in the ledger so that it outlives its caller and a restart."""

import asyncio
from collections.abc import Awaitable, Iterable
from enum import StrEnum
from typing import NamedTuple

from rankband.errors import RankbandError, Unavailable, error_for
from rankband.ledger.sqlite import SqliteDatabase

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


class Job(NamedTuple):
    id: int
    board_id: int
    kind: str
    request: bytes


class JobStore:
    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database

    def add(self, board_ids: Iterable[int], kind: JobKind, request: bytes) -> Awaitable[list[int]]:
        return self._database.write(
            lambda tx: [
                tx.value("insert_job", id, kind.value, request, tx.tick) for id in board_ids
            ]
        )

    def waiting_after(self, job_id: int) -> Awaitable[list[Job]]:
        return self._database.read(
            lambda tx: [Job(*row) for row in tx.rows("waiting_jobs", job_id)]
        )

    def finish(self, id: int, result: bytes | RankbandError) -> Awaitable[int]:
        ended = (
            (_OK, result) if isinstance(result, bytes) else (result.status, f"{result}".encode())
        )
        return self._database.write(lambda tx: tx.change("finish_job", id, *ended, tx.tick))

    async def result(self, id: int) -> bytes:
        """Waits for a job to end, and gives its reply or raises its error."""
        pause = _FIRST_POLL_SECONDS
        while rows := await self._database.read(lambda tx: tx.rows("job_result", id)):
            [(status, result)] = rows
            if status == _OK:
                return bytes(result)
            if status is not None:
                raise error_for(status, result.decode())
            await asyncio.sleep(pause)
            pause = min(2 * pause, _SLOWEST_POLL_SECONDS)
        raise Unavailable("the job ended, but its result is no longer kept")

    def prune(self, through_tick: int) -> Awaitable[int]:
        return self._database.write(lambda tx: tx.change("prune_jobs", through_tick))
