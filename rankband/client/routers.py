"""Which router a client tries next, and whether it tries again at all. It never waits."""

import random
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import grpc

from rankband.client.wire import (
    CALLS,
    JOBS,
    NotSent,
    credentials_for,
    headers_for,
    is_overload,
    open_channel,
    translate,
)
from rankband.errors import InvalidArgument, Unavailable
from rankband.settings import DEFAULT_ADDRESS

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0
# Of the deadline, so that a silent router leaves time for another.
_SHARE_FOR_ONE_ROUTER = 0.4
# A second one would fail, or make a second key.
_NOT_REPEATABLE = {
    *("CreateKey", "RevokeKey", "DeleteLeaderboard", "RemoveNode"),
    *("CreateWebhook", "DeleteWebhook"),
}


class Routers[Channel]:
    """Stays with one router for as long as it answers."""

    def __init__(
        self,
        grpc_module: Any,
        addresses: str | Sequence[str],
        key: str | None,
        timeout: float,
        outage_timeout: float | None,
        credentials: grpc.ChannelCredentials | None,
    ) -> None:
        listed = addresses.replace(",", " ").split() if isinstance(addresses, str) else addresses
        if not listed:
            raise InvalidArgument("a client needs the address of at least one router")
        # So that clients spread over them.
        self.addresses = random.SystemRandom().sample(list(listed), len(listed))
        self.headers = headers_for(key)
        self.timeout = timeout
        self.outage_timeout = timeout if outage_timeout is None else outage_timeout
        self.current = 0
        self.channels: dict[int, Channel] = {}

        def method(router: int, request_type: type, kind: str) -> Any:
            # Made on first use, since an asyncio channel belongs to the loop that makes it.
            if router not in self.channels:
                address = self.addresses[router]
                self.channels[router] = open_channel(grpc_module, address, credentials)
            _, path, encode, decode = CALLS[request_type]
            return getattr(self.channels[router], kind)(path, encode, decode)

        self.method: Callable[[int, type, str], Any] = cache(method)


class BaseClient[Channel]:
    """What the two clients have in common: all that does not wait."""

    _grpc: Any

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
        self._routers = Routers[Channel](
            self._grpc, addresses, key, timeout, outage_timeout, credentials_for(tls, ca_file)
        )

    @property
    def address(self) -> str:
        """Of the router that it uses now."""
        return self._routers.addresses[self._routers.current]

    def set_outage_timeout(self, seconds: float) -> None:
        self._routers.outage_timeout = seconds


class Attempts:
    """The attempts at one request."""

    def __init__(self, routers: Routers[Any], request: Any) -> None:
        self._routers = routers
        self._request = request
        self._deadline, self._failures = time.monotonic() + routers.timeout, 0
        self._made_progress = False
        self._is_last = False

    def note_reply(self, can_resume: bool) -> None:
        """A stream that has worked gets the whole timeout again when it breaks, or no attempt."""
        self._made_progress, self._is_last = can_resume, not can_resume

    def send(self, kind: str = "unary_unary") -> Any:
        routers, request = self._routers, self._request
        self._router = routers.current
        timeout: float | None = max(self._deadline - time.monotonic(), _FIRST_PAUSE_SECONDS)
        if kind != "unary_unary" or CALLS[type(request)].name in JOBS:
            timeout = None
        elif len(routers.addresses) > 1:
            timeout = min(timeout or 0, routers.timeout * _SHARE_FOR_ONE_ROUTER)
        method = routers.method(self._router, type(request), kind)
        return method(request, metadata=routers.headers, timeout=timeout)

    def pause_after(self, failure: grpc.RpcError) -> float:
        """How long to wait before the next attempt. Raises if there is to be none."""
        routers = self._routers
        if self._made_progress:
            self._deadline, self._failures = time.monotonic() + routers.timeout, 0
            self._made_progress = False
        error = translate(failure, routers.addresses[self._router])
        if not (is_overload(error) or isinstance(error, Unavailable)):
            raise error from None
        if routers.current == self._router:
            routers.current = (self._router + 1) % len(routers.addresses)
        self._failures += 1
        rounds, others_left = divmod(self._failures, len(routers.addresses))
        longest = min(_FIRST_PAUSE_SECONDS * 2 ** min(rounds, 10), _LONGEST_PAUSE_SECONDS)
        pause = 0 if others_left else random.uniform(longest / 2, longest)
        may_repeat = (
            isinstance(error, NotSent) or CALLS[type(self._request)].name not in _NOT_REPEATABLE
        )
        deadline = self._deadline
        if not (others_left or is_overload(error)):
            deadline -= max(routers.timeout - routers.outage_timeout, 0)
        if self._is_last or not may_repeat or time.monotonic() + pause >= deadline:
            raise error from None
        return pause
