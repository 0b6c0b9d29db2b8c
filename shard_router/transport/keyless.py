"""What a call without a known key goes through before the API gets it.

Such calls have a room of their own, so that they cannot keep a game server's out. Those with a
player's token come this way too, since anyone who plays has one, and have another room.
"""

from contextlib import suppress
from functools import cache
from typing import Any

from google.protobuf.message import DecodeError

from rankband import limits, metrics
from rankband.errors import Overloaded, RankbandError, Unauthenticated
from rankband.model.rules import check_at_most
from shard_router.admission import Room, entries_asked_by, is_shared
from shard_router.api import Api, Method, Reply
from shard_router.grpc.request_meter import too_large


class KeylessGate:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._rooms = api.router.rooms

    def is_known(self, authorization: str | None) -> bool:
        """Whether it holds a key, or another router's token."""
        if authorization is None:
            return False
        try:
            return not self._api.router.keys.key_for(authorization).player
        except Unauthenticated:
            return self._api.router.peers.knows_token(authorization)

    def room_for(self, authorization: str | None) -> Room:
        """For a caller who is not known."""
        try:
            player = self._api.router.keys.key_for(authorization).player
        except Unauthenticated:
            return self._rooms.keyless
        return self._rooms.devices if player else self._rooms.keyless

    async def screen(self, method: Method, request: Any, authorization: str | None) -> Any:
        """Decodes the request if it is worth that: a megabyte can decode to fifty."""
        try:
            # A key gets here only if it is so new that the router had not heard of it.
            key = await self._api.admit(method, authorization)
            is_stranger = key.player or not key.role
            if is_stranger and type(request) is bytes and len(request) > limits.READ_BYTES:
                raise too_large(limits.READ_BYTES)
            if type(request) is bytes:
                # The API will say what is wrong with it.
                with suppress(DecodeError):
                    request = method.decode(request)
            for name in _lists_of(request.__class__) if is_stranger else ():
                check_at_most(name, len(getattr(request, name)), limits.BATCH_PLAYERS)
        except RankbandError as error:
            metrics.count_error(method.descriptor.name, error)
            raise
        return request

    async def call(self, method: Method, request: Any, authorization: str | None) -> Reply:
        # Any other is decoded and small, and the API checks the caller for itself.
        if _lists_of(kind := request.__class__) or kind is bytes:
            request = await self.screen(method, request, authorization)
        # A small request can ask for a large reply, which takes memory while it is put together.
        if is_shared(request) or not (calls := entries_asked_by(request) // limits.CALL_ENTRIES):
            return await self._api.call(method, request, authorization)
        room = self.room_for(authorization)
        if not (taken := room.enter(calls * limits.CALL_BYTES)):
            metrics.count_error(method.descriptor.name, error := Overloaded())
            raise error
        try:
            return await self._api.call(method, request, authorization)
        finally:
            room.free += taken


@cache
def _lists_of(kind: Any) -> list[str]:
    fields = () if kind is bytes else kind.DESCRIPTOR.fields
    return [field.name for field in fields if field.is_repeated]
