"""What a call without a known key goes through before the API gets it.

Such calls have a room of their own, so that they cannot keep a game server's out.
"""

from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError

from rankband import limits, metrics
from rankband.errors import Overloaded, RankbandError, Unauthenticated
from rankband.model.access import Role
from rankband.model.rules import check_at_most
from shard_router.api import Api, Method, Reply
from shard_router.grpc.request_meter import too_large


class KeylessGate:
    def __init__(self, api: Api) -> None:
        self._api = api
        self.room = api.router.rooms.keyless

    def is_known(self, authorization: str | None) -> bool:
        """Whether it holds a key, or another router's token."""
        if authorization is None:
            return False
        try:
            self._api.router.keys.key_for(authorization)
        except Unauthenticated:
            return self._api.router.peers.knows_token(authorization)
        return True

    async def screen(self, method: Method, request: Any, authorization: str | None) -> Any:
        """Decodes the request if it is worth that: a megabyte can decode to fifty."""
        try:
            if authorization is not None or method.least_role is not Role.NONE:
                # It passes only with a key so new that the router had not heard of it.
                await self._api.admit(method, authorization)
            elif type(request) is bytes and len(request) > limits.READ_BYTES:
                raise too_large(limits.READ_BYTES)
            if type(request) is bytes:
                # The API will say what is wrong with it.
                with suppress(DecodeError):
                    request = method.decode(request)
            for name, length in _lists_in(request) if authorization is None else ():
                check_at_most(name, length, limits.BATCH_PLAYERS)
        except RankbandError as error:
            metrics.count_error(method.descriptor.name, error)
            raise
        return request

    async def call(self, method: Method, request: Any, authorization: str | None) -> Reply:
        request = await self.screen(method, request, authorization)
        # A small request can ask for a large reply, which takes memory while it is put together.
        if not (calls := _entries_asked_by(request) // limits.CALL_ENTRIES):
            return await self._api.call(method, request, authorization)
        if not (taken := self.room.enter(calls * limits.CALL_BYTES)):
            metrics.count_error(method.descriptor.name, error := Overloaded())
            raise error
        try:
            return await self._api.call(method, request, authorization)
        finally:
            self.room.free += taken


def _lists_in(request: Any) -> list[tuple[str, int]]:
    fields = () if type(request) is bytes else request.ListFields()
    return [(field.name, len(value)) for field, value in fields if field.is_repeated]


def _entries_asked_by(request: Any) -> int:
    if type(request) is bytes:
        return 0
    given = {field.name: value for field, value in request.ListFields()}
    # A plain first page is read once for all who ask.
    is_shared = given.keys() <= {"board", "limit"}
    page: int = 0 if is_shared else given.get("limit", 0) + 2 * given.get("neighbors", 0)
    return page + len(given.get("player_ids", ())) + len(given.get("friend_ids", ()))
