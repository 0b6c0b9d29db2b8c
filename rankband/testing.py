"""A real, empty service for a game's tests, with a clock that they move.

It is `rankband throwaway` in a child process, so it leaves the tests' event loop and gRPC alone,
and its clock cannot be reached over the network.
"""

import asyncio
import json
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import datetime, timedelta
from typing import IO, Self, cast

from rankband.client.asynchronous import AsyncClient
from rankband.client.blocking import Client
from rankband.errors import InvalidArgument, Unavailable

__all__ = ["AsyncService", "Service"]

# With -P, a module in the tests' folder cannot take the place of one of ours.
_COMMAND = sys.executable, "-P", "-m", "rankband_cli", "throwaway"


class _Process:
    # HOST:PORT, for gRPC.
    address: str
    # For HTTP and the pages, without a slash at its end.
    url: str
    # An admin key.
    key: str
    # In UTC. It stands still until it is moved.
    now: datetime

    def __init__(self, start: datetime | str | None = None) -> None:
        """`start` is the present unless given. Text without an offset is in UTC."""
        self._options = [] if start is None else [f"--start={_text_of(start)}"]
        self._turn = threading.Lock()

    @property
    def env(self) -> dict[str, str]:
        """The variables that lead the `rankband` command to this service."""
        return {"RANKBAND_ADDRESS": self.address, "RANKBAND_KEY": self.key}

    def _start(self) -> None:
        self._child = subprocess.Popen(
            [*_COMMAND, *self._options], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self._input = cast(IO[bytes], self._child.stdin)
        self._output = cast(IO[bytes], self._child.stdout)

    def _wait_until_ready(self) -> None:
        answer = self._answer()
        self.address, self.url, self.key = answer["address"], answer["url"], answer["key"]

    def _move(self, to: datetime | str | timedelta) -> None:
        with self._turn:
            text = _text_of(self.now + to if isinstance(to, timedelta) else to)
            # Its end shows in the answer.
            with suppress(BrokenPipeError):
                self._input.write(f"{text}\n".encode())
            self._answer()

    def _answer(self) -> dict[str, str]:
        if not (line := self._output.readline()):
            raise Unavailable("the throwaway service has ended; standard error says why")
        answer: dict[str, str] = json.loads(line)
        self.now = datetime.fromisoformat(answer["now"])
        if "error" in answer:
            kind = InvalidArgument if answer["status"] == InvalidArgument.status else Unavailable
            raise kind(answer["error"])
        return answer

    def _stop(self) -> None:
        # Closing its input would not do: a process that the test has forked may hold that open.
        self._child.terminate()
        self._child.wait()
        self._input.close()
        self._output.close()


class Service(_Process):
    """`with Service() as service:` starts it, and its end removes it with all its data."""

    client: Client

    def __enter__(self) -> Self:
        self._start()
        try:
            self._wait_until_ready()
        except BaseException:
            self._stop()
            raise
        self.client = Client(self.address, self.key)
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        self._stop()

    def advance(self, by: timedelta = timedelta(), **units: float) -> None:
        """Like `move_to`. It takes `timedelta`'s units too, as in `advance(days=7)`."""
        self._move(by + timedelta(**units))

    def move_to(self, moment: datetime | str) -> None:
        """Returns once the boards that are due have frozen, and their webhooks have been tried."""
        self._move(moment)


class AsyncService(_Process):
    """`Service`, for `async with` and `await`."""

    client: AsyncClient

    async def __aenter__(self) -> Self:
        self._start()
        try:
            await asyncio.to_thread(self._wait_until_ready)
        except BaseException:
            self._stop()
            raise
        self.client = AsyncClient(self.address, self.key)
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.client.close()
        finally:
            await asyncio.to_thread(self._stop)

    async def advance(self, by: timedelta = timedelta(), **units: float) -> None:
        await asyncio.to_thread(self._move, by + timedelta(**units))

    async def move_to(self, moment: datetime | str) -> None:
        await asyncio.to_thread(self._move, moment)


def _text_of(moment: datetime | str) -> str:
    """On one line, so that it gets one answer."""
    if isinstance(moment, str):
        return " ".join(moment.split())
    if moment.tzinfo is None:
        raise InvalidArgument(f"{moment} needs a time zone, such as tzinfo=UTC")
    return moment.isoformat()
