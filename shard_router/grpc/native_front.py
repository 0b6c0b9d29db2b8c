"""Takes the API's calls straight from pygrpc-native, which does the HTTP/2 work outside the GIL.

Its imitation of grpcio's server costs more for each call, and cannot refuse one cheaply.
All other calls pass through to a grpcio server behind it.
"""

import asyncio
import logging
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import aclosing
from typing import Any, NamedTuple

from pygrpc_native import EVENT_CANCEL, STREAM_FULL, NativeGrpcFront

from rankband import limits, metrics
from rankband.errors import Overloaded, RankbandError, Unavailable, code_of
from shard_router.admission import Refusals, Room
from shard_router.grpc.relay import MOST_HEADER_BYTES, Relays
from shard_router.transport.keyless import KeylessGate

log = logging.getLogger(__name__)

_CALLS_AT_ONCE = 1_024
# What the relay counts for any call covers a reply of this size.
_SMALL_REPLY_BYTES = 2 << 10
# The front does not say when a full stream has room again.
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.001, 0.25

# Takes the encoded request and the authorization header.
Handler = Callable[[bytes, str | None], Any]


class Endpoint(NamedTuple):
    name: str
    # None for a stream, whose answers are asynchronous generators. The others' are awaited.
    room: Room | None
    keyed: Handler
    keyless: Handler
    # It has no effect, so it can still be refused when its reply is ready.
    is_read: bool = False


class NativeFront:
    def __init__(
        self, endpoints: Mapping[str, Endpoint], gate: KeylessGate, relays: Relays, behind: str
    ) -> None:
        """`endpoints` is by path, and `behind` is the other server's Unix socket."""
        self._front = NativeGrpcFront(
            f"unix:{relays.socket_path}",
            [(path, endpoint.room is None) for path, endpoint in endpoints.items()],
            io_threads=1,
            client_key_metadata="authorization",
            # For the relay's header, and for news of the callers who leave.
            call_details=True,
            delay_stream_headers=True,
            keepalive_permit_without_calls=False,
            max_concurrent_streams=limits.CALLS_PER_CONNECTION,
            max_metadata_size=MOST_HEADER_BYTES,
        )
        self._front.set_fallback(behind)
        overloaded = code_of(Overloaded()), str(Overloaded())
        self._refusals = Refusals(lambda call: self._front.fail(call, *overloaded))
        self._endpoints = list(endpoints.values())
        self._gate, self._relays = gate, relays
        self._loop = asyncio.get_running_loop()
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._is_stopping = False

    def start(self) -> None:
        def receive() -> None:
            while (events := self._front.recv_batch_details(_CALLS_AT_ONCE)) is not None:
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
        refused: list[str] = []
        # Calls that arrive together mostly have one key, so it is judged once.
        last_header, key, strangers = None, None, self._gate.room_for(None)
        is_known = False
        for kind, call, number, request, header, details in events:
            if kind == EVENT_CANCEL:
                if task := calls.get(call):
                    # Once it has begun, or it would never give back its room.
                    self._loop.call_soon(task.cancel)
                continue
            if header != last_header:
                # Without the header it gives the caller's address, as text.
                key = header.decode("latin-1") if type(header) is bytes else None
                last_header, is_known = header, self._gate.is_known(key)
                if not is_known:
                    strangers = self._gate.room_for(key)
            name, room, answer, keyless, is_read = endpoints[number]
            if not is_known:
                room, answer = room and strangers, keyless
            if self._is_stopping:
                self._fail(call, Unavailable("the router is stopping"))
            elif not room:
                calls[call] = start(self._stream(call, answer(request, key), details))
            elif taken := room.enter(len(request)):
                running = self._run(call, answer, request, key, room, taken, details, is_read)
                calls[call] = start(running)
            else:
                self._refusals.add(call)
                refused.append(name)
        for name, count in Counter(refused).items() if refused else ():
            metrics.call_errors.labels(name, Overloaded.status).inc(count)

    async def _run(
        self,
        call: int,
        answer: Handler,
        request: bytes,
        key: str | None,
        room: Room,
        taken: int,
        details: Any,
        is_read: bool,
    ) -> None:
        try:
            reply = await answer(request, key)
            if type(reply) is not bytes:
                reply = reply.SerializeToString()
            if len(reply) > _SMALL_REPLY_BYTES:
                self._relays.hold_reply(details[0], len(reply), may_refuse=is_read)
            self._front.respond(call, reply)
        except Exception as error:
            self._fail(call, error)
        finally:
            room.free += taken
            del self._calls[call]

    async def _stream(self, call: int, replies: Any, details: Any) -> None:
        largest = _SMALL_REPLY_BYTES // 2
        try:
            async with aclosing(replies):
                async for reply in replies:
                    if reply is None:
                        continue
                    if len(reply) > largest:
                        # The front holds up to two, and keeps their space until the stream ends.
                        self._relays.hold_reply(details[0], 2 * (len(reply) - largest))
                        largest = len(reply)
                    wait = _FIRST_POLL_SECONDS
                    while self._front.stream_try_send(call, reply) == STREAM_FULL:
                        await asyncio.sleep(wait)
                        wait = min(2 * wait, _LONGEST_POLL_SECONDS)
            self._front.stream_end(call)
        except Exception as error:
            self._fail(call, error)
        finally:
            del self._calls[call]

    def _fail(self, call: int, error: Exception) -> None:
        if not isinstance(error, RankbandError):
            log.error("a call failed", exc_info=error)
            error = RankbandError("internal error; the server's log says more")
        self._front.fail(call, code_of(error), str(error))
