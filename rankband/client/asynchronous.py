"""The client for asyncio."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Concatenate, Self

import grpc

from rankband.client import calls
from rankband.client.routers import Attempts, BaseClient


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


def _stream[**P, T](
    stream_of: Callable[P, calls.Stream[T]],
) -> Callable[Concatenate[AsyncClient, P], AsyncIterator[T]]:
    async def iterator(
        client: AsyncClient, /, *arguments: P.args, **options: P.kwargs
    ) -> AsyncIterator[T]:
        stream = stream_of(*arguments, **options)
        attempts = Attempts(client._routers, stream.request)
        while True:
            replies = attempts.send("unary_stream")
            try:
                async for reply in replies:
                    attempts.note_reply(stream.can_resume)
                    for item in stream.items_of(reply):
                        yield item
                if stream.has_ended():
                    return
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(failure))
            finally:
                replies.cancel()

    iterator.__doc__ = stream_of.__doc__
    return iterator


class AsyncClient(BaseClient[grpc.aio.Channel]):
    """Like Client, with methods to await and iterators for `async for`."""

    _grpc = grpc.aio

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
    join = _method(calls.join)
    notices = _method(calls.notices)
    player_token = _method(calls.player_token)
    put_profiles = _method(calls.put_profiles)
    profile = _method(calls.profile)
    create = _method(calls.create)
    rollover = _method(calls.rollover)
    void = _method(calls.void)
    ban = _method(calls.ban)
    unban = _method(calls.unban)
    erase = _method(calls.erase)
    merge = _method(calls.merge)
    export_player = _method(calls.export_player)
    create_webhook = _method(calls.create_webhook)
    entries = _iterator(calls.entries)
    find = _iterator(calls.find)
    groups = _iterator(calls.groups)
    groups_of = _iterator(calls.groups_of)
    results = _iterator(calls.results)
    history = _iterator(calls.history)
    boards = _iterator(calls.boards)
    flagged = _iterator(calls.flagged)
    audit = _iterator(calls.audit)
    watch = _stream(calls.watch)
    export = _stream(calls.export)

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
