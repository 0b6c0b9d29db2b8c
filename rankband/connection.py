"""A blocking connection to a router, which sends the key and raises Rankband's errors."""

import re
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import grpc

from rankband import limits
from rankband.errors import RankbandError, Unavailable, Unimplemented, error_for
from rankband.settings import check_key_text
from rankband.v1.admin_pb2_grpc import AdminServiceStub
from rankband.v1.leaderboard_pb2 import GetFormatRequest, GetFormatResponse
from rankband.v1.leaderboard_pb2_grpc import LeaderboardServiceStub

Reply = TypeVar("Reply")

_OPTIONS = [
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
]
_DEADLINE_SECONDS = 60.0
# These take as long as the board is large.
_JOBS = ("/Rebalance", "/Rebuild", "/Verify", "/Rollover", "/PublishRevisions")


class Connection:
    def __init__(
        self, address: str, key: str | None, tls: grpc.ChannelCredentials | None = None
    ) -> None:
        self.address = address
        self._metadata = (
            (("authorization", f"Bearer {check_key_text('the key', key)}"),) if key else ()
        )
        self._channel = (
            grpc.secure_channel(address, tls, _OPTIONS)
            if tls
            else grpc.insecure_channel(address, _OPTIONS)
        )
        channel = cast(grpc.Channel, self)
        self.boards = LeaderboardServiceStub(channel)
        self.admin = AdminServiceStub(channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    def format_of(self, leaderboard: str) -> GetFormatResponse:
        return self.boards.GetFormat(GetFormatRequest(leaderboard=leaderboard))

    def all_pages(self, call: Callable[[Any], Reply], request: Any, field: str) -> Reply:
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
        deadline = None if path.endswith(_JOBS) else _DEADLINE_SECONDS

        def call(request: Any) -> Any:
            try:
                return send(request, metadata=self._metadata, timeout=deadline)
            except grpc.RpcError as error:
                raise self._translate(error) from None

        return call

    def _translate(self, error: grpc.RpcError) -> RankbandError:
        code, details = error.code(), error.details() or ""
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            return Unavailable(f"{self.address} did not answer in {_DEADLINE_SECONDS:.0f} seconds")
        if code is grpc.StatusCode.UNAVAILABLE and "failed to connect" in details:
            if re.search("handshake|verification", details, re.I):
                why = details.rpartition("last error: ")[2]
                return Unavailable(f"TLS with {self.address} failed; check --ca-file ({why})")
            if re.search("Socket closed|reset by peer|End of TCP", details):
                return Unavailable(f"{self.address} hung up; if it serves TLS, use --tls")
            return Unavailable(f"nothing answers at {self.address}; is `rankband serve` running?")
        if code is grpc.StatusCode.UNAVAILABLE and "Socket closed" in details:
            return Unavailable(f"the service at {self.address} went away during the call")
        if code is grpc.StatusCode.UNIMPLEMENTED and "not supported yet" not in details:
            return Unimplemented(f"{self.address} lacks that call; is it a read-only router?")
        return error_for(code.name, details)
