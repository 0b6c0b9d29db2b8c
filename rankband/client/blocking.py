"""The client for ordinary code. One can be shared by threads."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Concatenate, Self

import grpc

from rankband.client import calls
from rankband.client.export import Export
from rankband.client.routers import Attempts, Routers
from rankband.settings import DEFAULT_ADDRESS
from rankband.v1.leaderboard_pb2 import BoardRef, Entry, WatchTopResponse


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


class Client:
    """`timeout` is the seconds that one request may take, with its retries.

    A shorter `outage_timeout` ends the retries sooner while no router can answer.
    """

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
        self._routers = Routers[grpc.Channel](
            grpc, addresses, key, timeout, outage_timeout, tls, ca_file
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

    def watch(
        self, leaderboard: str, limit: int = 10, *, period: str = "", region: str = ""
    ) -> Iterator[WatchTopResponse]:
        """The top now and whenever it changes. It goes on through another router if one is lost."""
        attempts = Attempts(self._routers, calls.watch_request(leaderboard, limit, period, region))
        while True:
            stream = attempts.send("unary_stream")
            try:
                for update in stream:
                    attempts.note_progress()
                    yield update
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(failure))
            finally:
                stream.cancel()

    def export(self, leaderboard: str, *, period: str = "", region: str = "") -> Iterator[Entry]:
        """A whole board at one moment, best first. If it is cut off, it raises."""
        export = Export(BoardRef(leaderboard=leaderboard, period=period, region=region))
        attempts = Attempts(self._routers, export.request)
        while True:
            stream = attempts.send("unary_stream")
            try:
                for reply in stream:
                    attempts.forbid_another()
                    yield from export.entries_of(reply)
                export.check_whole()
                return
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(failure))
            finally:
                stream.cancel()

    @property
    def address(self) -> str:
        """Of the router that it uses now."""
        return self._routers.addresses[self._routers.current]

    def set_outage_timeout(self, seconds: float) -> None:
        self._routers.outage_timeout = seconds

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
