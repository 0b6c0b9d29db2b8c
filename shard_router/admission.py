"""How much a router takes on at once. The rest is refused before any work is spent on it."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rankband import limits
from rankband.errors import Overloaded
from rankband.v1.leaderboard_pb2 import FindPlayersRequest, GetTopRequest

_TICK_SECONDS = 0.01


class Room:
    """A call takes a fixed amount, and the size of its request."""

    __slots__ = "_largest", "free", "size"

    def __init__(self, calls: int) -> None:
        self.size = self.free = calls * limits.CALL_BYTES
        # So that a few large requests do not shut out all others.
        self._largest = self.free // limits.LARGE_CALLS

    def enter(self, request_bytes: int) -> int:
        """Gives what to add to `free` afterwards, or 0 if it is full."""
        if self.free <= 0:
            return 0
        taken = request_bytes + limits.CALL_BYTES
        if taken > self._largest:
            taken = self._largest
        self.free -= taken
        return taken

    def check(self) -> None:
        if self.free <= 0:
            raise Overloaded

    @contextmanager
    def holding(self, request_bytes: int) -> Iterator[None]:
        self.check()
        taken = self.enter(request_bytes)
        try:
            yield
        finally:
            self.free += taken


class Rooms:
    """Apart, so that writes that wait for the ledger leave reads and operators alone."""

    def __init__(self) -> None:
        self.reads = Room(limits.READ_CALLS)
        self.writes = Room(limits.WRITE_CALLS)
        self.admin = Room(limits.ADMIN_CALLS)
        # Any call without a known key.
        self.keyless = Room(limits.KEYLESS_CALLS)
        # Anyone who plays has a token, so their calls are apart from both kinds.
        self.devices = Room(limits.DEVICE_CALLS)


class Refusals:
    """Sent at once, up to a rate. To refuse a small call costs nearly as much as to answer it.

    Past that rate they wait, which fills their connections, so that HTTP/2 holds the flood back.
    """

    def __init__(self, send: Callable[[int], object]) -> None:
        self._send = send
        self._loop = asyncio.get_running_loop()
        # Each call, and when it is sent at the latest.
        self._waiting: deque[tuple[int, float]] = deque()
        self._allowed = self._per_tick = int(limits.REFUSALS_PER_SECOND * _TICK_SECONDS)

    def add(self, call: int) -> None:
        if self._allowed == self._per_tick:
            self._loop.call_later(_TICK_SECONDS, self._tick)
        if self._allowed > 0:
            self._allowed -= 1
            self._send(call)
        else:
            self._waiting.append((call, self._loop.time() + limits.REFUSAL_SECONDS))

    def _tick(self) -> None:
        self._allowed, waiting, now = self._per_tick, self._waiting, self._loop.time()
        if waiting:
            self._loop.call_later(_TICK_SECONDS, self._tick)
        while waiting and (self._allowed > 0 or waiting[0][1] <= now):
            self._allowed -= 1
            self._send(waiting.popleft()[0])


def entries_asked_by(request: Any) -> int:
    if type(request) is bytes:
        return 0
    given = {field.name: value for field, value in request.ListFields()}
    if isinstance(request, FindPlayersRequest):
        return limits.NAMES_PER_SEARCH
    page: int = given.get("limit", 0) + 2 * given.get("neighbors", 0)
    return page + len(given.get("player_ids", ())) + len(given.get("friend_ids", ()))


def is_shared(request: Any) -> bool:
    """A plain first page is read once for all who ask."""
    return isinstance(request, GetTopRequest) and not (
        request.offset or request.page_token or request.include_metadata
    )
