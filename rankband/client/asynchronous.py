"""The client for asyncio."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, Concatenate, Self

import grpc

from rankband.client import calls
from rankband.client.export import Export
from rankband.client.routers import Attempts, Routers
from rankband.settings import DEFAULT_ADDRESS
from rankband.v1.leaderboard_pb2 import BoardRef, Entry, WatchTopResponse


def _method[**P, T](
    steps_of: Callable[P, calls.Steps[T]],
) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    async def method(client: AsyncClient, /, *arguments: P.args, **options: P.kwargs) -> T:
        steps, reply = steps_of(*arguments, **options), None
        try:
            while True:
                reply = await client._send(steps.send(reply))
        except StopIteration as end:
            result: T = end.value
            return result

    method.__doc__ = steps_of.__doc__
    return method


def _iterator[**P, T](
    pages_of: Callable[P, calls.Pages[T]],
) -> Callable[Concatenate[AsyncClient, P], AsyncIterator[T]]:
    async def iterator(
        client: AsyncClient, /, *arguments: P.args, **options: P.kwargs
    ) -> AsyncIterator[T]:
        pages = pages_of(*arguments, **options)
        for request in pages:
            for item in calls.items_of(pages, await client._send(request)):
                yield item

    iterator.__doc__ = pages_of.__doc__
    return iterator


class AsyncClient:
    """Like Client, with methods to await and iterators for `async for`."""

    def __init__(
        self,
        addresses: str | Sequence[str] = DEFAULT_ADDRESS,
        key: str | None = None,
        *,
        timeout: float = 10.0,
        outage_timeout: float | None = None,
        tls: bool = False,
        ca_file: str | Path | None = None,
    ) -> None:
        self._routers = Routers[grpc.aio.Channel](
            grpc.aio, addresses, key, timeout, outage_timeout, tls, ca_file
        )

    call = _method(calls.call)
    call_all_pages = _method(calls.call_all_pages)
    format_of = _method(calls.format_of)
    submit = _method(calls.submit)
    submit_many = _method(calls.submit_many)
    top = _method(calls.top)
    rank = _method(calls.rank)
    ranks = _method(calls.ranks)
    friends = _method(calls.friends)
    standings = _method(calls.standings)
    distribution = _method(calls.distribution)
    put_profiles = _method(calls.put_profiles)
    profile = _method(calls.profile)
    create = _method(calls.create)
    rollover = _method(calls.rollover)
    void = _method(calls.void)
    ban = _method(calls.ban)
    unban = _method(calls.unban)
    erase = _method(calls.erase)
    entries = _iterator(calls.entries)
    history = _iterator(calls.history)
    boards = _iterator(calls.boards)
    audit = _iterator(calls.audit)

    async def watch(
        self, leaderboard: str, limit: int = 10, *, period: str = "", region: str = ""
    ) -> AsyncIterator[WatchTopResponse]:
        """The top now and whenever it changes. It goes on through another router if one is lost."""
        attempts = Attempts(self._routers, calls.watch_request(leaderboard, limit, period, region))
        while True:
            stream = attempts.send("unary_stream")
            try:
                async for update in stream:
                    attempts.note_progress()
                    yield update
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(failure))
            finally:
                stream.cancel()

    async def export(
        self, leaderboard: str, *, period: str = "", region: str = ""
    ) -> AsyncIterator[Entry]:
        """A whole board at one moment, best first. If it is cut off, it raises."""
        export = Export(BoardRef(leaderboard=leaderboard, period=period, region=region))
        attempts = Attempts(self._routers, export.request)
        while True:
            stream = attempts.send("unary_stream")
            try:
                async for reply in stream:
                    attempts.forbid_another()
                    for entry in export.entries_of(reply):
                        yield entry
                export.check_whole()
                return
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(failure))
            finally:
                stream.cancel()

    @property
    def address(self) -> str:
        """Of the router that it uses now."""
        return self._routers.addresses[self._routers.current]

    def set_outage_timeout(self, seconds: float) -> None:
        self._routers.outage_timeout = seconds

    async def close(self) -> None:
        for channel in self._routers.channels.values():
            await channel.close(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _send(self, request: Any) -> Any:
        attempts = Attempts(self._routers, request)
        while True:
            try:
                return await attempts.send()
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(failure))
