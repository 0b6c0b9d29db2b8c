"""The generated stubs on one router, with a key and Rankband's errors. Only overload is retried."""

import time
from collections.abc import Callable, Iterator
from typing import Any, Self, cast

import grpc

from rankband.client.wire import JOBS, headers_for, is_overload, open_channel, translate
from rankband.v1.admin_pb2_grpc import AdminServiceStub
from rankband.v1.leaderboard_pb2 import GetFormatRequest, GetFormatResponse
from rankband.v1.leaderboard_pb2_grpc import LeaderboardServiceStub

_DEADLINE_SECONDS = 60.0
_PAUSES_SECONDS = 0.1, 0.2, 0.5, 1, 2, 4


class Connection:
    def __init__(
        self, address: str, key: str | None, tls: grpc.ChannelCredentials | None = None
    ) -> None:
        self.address = address
        self._metadata = headers_for(key)
        self._channel: grpc.Channel = open_channel(grpc, address, tls)
        channel = cast(grpc.Channel, self)
        self.boards = LeaderboardServiceStub(channel)
        self.admin = AdminServiceStub(channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    def format_of(self, leaderboard: str) -> GetFormatResponse:
        return self.boards.GetFormat(GetFormatRequest(leaderboard=leaderboard))

    def all_pages[Reply](self, call: Callable[[Any], Reply], request: Any, field: str) -> Reply:
        """The first reply of a listing, with the `field` of every later page added to it."""
        whole: Any = call(request)
        while whole.next_page_token:
            request.page_token = whole.next_page_token
            page: Any = call(request)
            getattr(whole, field).extend(getattr(page, field))
            whole.next_page_token = page.next_page_token
        return cast(Reply, whole)

    def unary_unary(self, path: str, **codecs: Any) -> Any:
        """What a generated stub asks of its channel."""
        send = self._channel.unary_unary(path, **codecs)
        deadline = None if path.rpartition("/")[2] in JOBS else _DEADLINE_SECONDS

        def call(request: Any) -> Any:
            pauses = iter(_PAUSES_SECONDS)
            while True:
                try:
                    return send(request, metadata=self._metadata, timeout=deadline)
                except grpc.RpcError as failure:
                    self._pause_or_raise(failure, pauses)

        return call

    def unary_stream(self, path: str, **codecs: Any) -> Any:
        send = self._channel.unary_stream(path, **codecs)

        def call(request: Any) -> Iterator[Any]:
            pauses = iter(_PAUSES_SECONDS)
            while True:
                try:
                    for reply in send(request, metadata=self._metadata):
                        # Another attempt would repeat this reply.
                        pauses = iter(())
                        yield reply
                    return
                except grpc.RpcError as failure:
                    self._pause_or_raise(failure, pauses)

        return call

    def _pause_or_raise(self, failure: grpc.RpcError, pauses: Iterator[float]) -> None:
        error = translate(failure, self.address)
        if not (is_overload(error) and (pause := next(pauses, None))):
            raise error from None
        time.sleep(pause)
