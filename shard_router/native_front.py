"""Takes the busy calls straight from pygrpc-native, which does the HTTP/2 work outside the GIL.

Its imitation of grpcio's server costs more for each call, and cannot refuse one cheaply.
All other calls pass through to a grpcio server behind it.
"""

import asyncio
import logging
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from google.protobuf.message import Message
from pygrpc_native import EVENT_CANCEL, NativeGrpcFront

from rankband import limits, metrics
from rankband.errors import Overloaded, RankbandError, ResourceExhausted, Unavailable, code_of
from shard_router.admission import Refusals, Room

log = logging.getLogger(__name__)

_CALLS_AT_ONCE = 1_024


class Endpoint(NamedTuple):
    name: str
    room: Room
    # Takes the encoded request and the authorization header.
    answer: Callable[[bytes, str | None], Awaitable[Message | bytes]]


class NativeFront:
    def __init__(self, address: str, endpoints: Mapping[str, Endpoint], behind: str) -> None:
        """`endpoints` is by path, and `behind` is the other server's Unix socket."""
        self._front = NativeGrpcFront(
            address,
            [(path, False) for path in endpoints],
            io_threads=1,
            client_key_metadata="authorization",
            # For news of the callers who leave.
            call_details=True,
            keepalive_permit_without_calls=False,
            max_concurrent_streams=limits.CALLS_PER_CONNECTION,
        )
        self._front.set_fallback(behind)
        overloaded = code_of(Overloaded()), str(Overloaded())
        self._refusals = Refusals(lambda call: self._front.fail(call, *overloaded))
        self._endpoints = list(endpoints.values())
        self._loop = asyncio.get_running_loop()
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._is_stopping = False
        self.port = self._front.bound_port

    def start(self) -> None:
        def receive() -> None:
            while (events := self._front.recv_batch(_CALLS_AT_ONCE)) is not None:
                self._loop.call_soon_threadsafe(self._take, events)

        self._front.start()
        threading.Thread(target=receive, name="grpc", daemon=True).start()

    async def finish_calls(self, grace_seconds: float) -> None:
        self._is_stopping = True
        if self._calls:
            await asyncio.wait(self._calls.values(), timeout=grace_seconds)
        for call in self._calls.values():
            call.cancel()

    async def close(self) -> None:
        await asyncio.to_thread(self._front.close)

    def _take(self, events: list[Any]) -> None:
        calls, endpoints, start = self._calls, self._endpoints, self._loop.create_task
        refused = []
        for kind, call, number, request, header in events:
            if kind == EVENT_CANCEL:
                if task := calls.get(call):
                    # Once it has begun, or it would never give back its room.
                    self._loop.call_soon(task.cancel)
                continue
            name, room, answer = endpoints[number]
            if self._is_stopping:
                self._fail(call, Unavailable("the router is stopping"))
            elif (size := len(request)) > limits.MESSAGE_BYTES:
                why = f"the message is larger than the limit of {limits.MESSAGE_BYTES:,} bytes"
                self._fail(call, ResourceExhausted(why))
            elif taken := room.enter(size):
                # Without the header it gives the caller's address, as text.
                key = header.decode("latin-1") if type(header) is bytes else None
                calls[call] = start(self._run(call, answer, request, key, room, taken))
            else:
                self._refusals.add(call)
                refused.append(name)
        for name, count in Counter(refused).items() if refused else ():
            metrics.call_errors.labels(name, Overloaded.status).inc(count)

    async def _run(
        self, call: int, answer: Any, request: bytes, key: str | None, room: Room, taken: int
    ) -> None:
        try:
            reply = await answer(request, key)
            self._front.respond(call, reply if type(reply) is bytes else reply.SerializeToString())
        except RankbandError as error:
            self._fail(call, error)
        except Exception:
            log.exception("a call failed")
            self._fail(call, RankbandError("internal error; the server's log says more"))
        finally:
            room.free += taken
            del self._calls[call]

    def _fail(self, call: int, error: RankbandError) -> None:
        self._front.fail(call, code_of(error), str(error))
