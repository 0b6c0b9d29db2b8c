"""The client for ordinary code. One can be shared by threads."""

import time
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, Self

import grpc

from rankband.client import calls
from rankband.client.routers import Attempts, BaseClient


def _method[**P, T](steps_of: Callable[P, calls.Steps[T]]) -> Callable[Concatenate[Client, P], T]:
    def method(client: Client, /, *arguments: P.args, **options: P.kwargs) -> T:
        steps, reply = steps_of(*arguments, **options), None
        try:
            while True:
                reply = client._send(steps.send(reply))
        except StopIteration as end:
            result: T = end.value
            return result

    method.__doc__ = steps_of.__doc__
    return method


def _iterator[**P, T](
    pages_of: Callable[P, calls.Pages[T]],
) -> Callable[Concatenate[Client, P], Iterator[T]]:
    def iterator(client: Client, /, *arguments: P.args, **options: P.kwargs) -> Iterator[T]:
        pages = pages_of(*arguments, **options)
        for request in pages:
            yield from calls.items_of(pages, client._send(request))

    iterator.__doc__ = pages_of.__doc__
    return iterator


def _stream[**P, T](
    stream_of: Callable[P, calls.Stream[T]],
) -> Callable[Concatenate[Client, P], Iterator[T]]:
    def iterator(client: Client, /, *arguments: P.args, **options: P.kwargs) -> Iterator[T]:
        stream = stream_of(*arguments, **options)
        attempts = Attempts(client._routers, stream.request)
        while True:
            replies = attempts.send("unary_stream")
            try:
                for reply in replies:
                    attempts.note_reply(stream.can_resume)
                    yield from stream.items_of(reply)
                if stream.has_ended():
                    return
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(failure))
            finally:
                replies.cancel()

    iterator.__doc__ = stream_of.__doc__
    return iterator


class Client(BaseClient[grpc.Channel]):
    """`timeout` is the seconds that one request may take, with its retries.

    A shorter `outage_timeout` ends the retries sooner while no router can answer.
    """

    _grpc = grpc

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

    def close(self) -> None:
        for channel in self._routers.channels.values():
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, request: Any) -> Any:
        attempts = Attempts(self._routers, request)
        while True:
            try:
                return attempts.send()
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(failure))
