"""ExportBoard: copies a board at full speed, then sends the copy at its reader's pace."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import ExitStack, suppress

from rankband.errors import Aborted, Overloaded, Unavailable
from rankband.model.access import Role
from rankband.model.groups import Group
from rankband.model.ranking import Run
from rankband.tasks import Tasks
from shard_router.read.board_copy import BoardCopy
from shard_router.router import Asked, Router

# For each role of key, and for callers without one.
EXPORTS_PER_ROLE = 4
WAITING_PER_ROLE = 100
# The longest wait for a turn, and how far a reader may fall behind one reply a second.
PATIENCE_SECONDS = 60.0
_SECONDS_PER_REPLY = 1.0
_LEAST_REST_SECONDS = 0.25
# A write takes dozens of turns of the event loop, and must not wait for a reply in each.
_PAUSE_SECONDS = 0.002


class Exporting:
    def __init__(self, router: Router, tasks: Tasks) -> None:
        self._router = router
        self._tasks = tasks
        self._turns = {role: asyncio.Semaphore(EXPORTS_PER_ROLE) for role in Role}
        self._waiting = Counter[Role]()
        self._public_turn = asyncio.Lock()
        self._public_rest_ends = 0.0
        self._encoding_turn = asyncio.Lock()

    async def export(self, asked: Asked, group: Group, role: Role) -> AsyncGenerator[bytes]:
        """Encoded replies."""
        await self._wait_for_turn(role)
        try:
            with ExitStack() as held:
                held.callback(self._turns[role].release)
                copy = BoardCopy(self._router, group)
                held.callback(copy.close)
                await self._fill(copy, asked, role, held)
                patience, runs = PATIENCE_SECONDS, await copy.next_page()
                while True:
                    reply = await self._encode(copy, runs)
                    runs = await copy.next_page()
                    # While its caller does not read, this does not run, so a timer must let go.
                    timer = asyncio.get_running_loop().call_later(patience, held.close)
                    held_until = time.monotonic() + patience
                    try:
                        yield reply
                    finally:
                        timer.cancel()
                    if not runs:
                        return
                    if copy.is_closed:
                        raise Aborted("the export was read too slowly; write it to a file first")
                    left = held_until - time.monotonic()
                    patience = min(left + _SECONDS_PER_REPLY, PATIENCE_SECONDS)
        except OSError as error:
            raise Unavailable(f"the router cannot use a temporary file: {error.strerror}") from None

    async def _wait_for_turn(self, role: Role) -> None:
        self._waiting[role] += 1
        try:
            if self._waiting[role] <= WAITING_PER_ROLE:
                with suppress(TimeoutError):
                    async with asyncio.timeout(PATIENCE_SECONDS):
                        await self._turns[role].acquire()
                        return
        finally:
            self._waiting[role] -= 1
        raise Overloaded("this router is running too many exports; retry in a moment")

    async def _fill(self, copy: BoardCopy, asked: Asked, role: Role, held: ExitStack) -> None:
        """A database sorts on after its caller has gone, so the export counts until then."""
        failures: list[Exception] = []

        async def fill() -> None:
            try:
                await (self._fill_in_turn(copy, asked) if role < Role.WRITE else copy.fill(asked))
            except Exception as error:
                failures.append(error)

        filling = self._tasks.start("copying a board", fill())
        try:
            await asyncio.wait([filling])
        except asyncio.CancelledError:
            kept = held.pop_all()
            filling.add_done_callback(lambda _: kept.close())
            raise
        if filling.cancelled():
            raise Unavailable("the router is stopping")
        if failures:
            raise failures[0]

    async def _fill_in_turn(self, copy: BoardCopy, asked: Asked) -> None:
        """Anyone may have a read key. Such callers get the ledger for half the time at most."""
        async with self._public_turn:
            await asyncio.sleep(self._public_rest_ends - time.monotonic())
            began = time.monotonic()
            try:
                await copy.fill(asked)
            finally:
                now = time.monotonic()
                self._public_rest_ends = now + max(now - began, _LEAST_REST_SECONDS)

    async def _encode(self, copy: BoardCopy, runs: list[Run]) -> bytes:
        leaderboard = copy.replies.leaderboard
        width, player_of = leaderboard.key_format.prefix_bytes, leaderboard.grouping.player_of
        # Past the cache of names, which a whole board would flush, and which leaves out late ones.
        names = await self._router.backends.ledger.profiles.get(
            [player_of(key[width:]) for ranked_keys, _ in runs for key, _, _ in ranked_keys]
        )
        async with self._encoding_turn:
            # Other calls run between any two replies, however many exports there are.
            await asyncio.sleep(_PAUSE_SECONDS)
            return copy.replies.exported(copy.group, copy.players, runs, names).SerializeToString()
