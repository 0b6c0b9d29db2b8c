"""Hands a partition's events to its preferred router, which saves lock waits and gaps.

Nothing's safety rests on this: whatever goes wrong, the sender commits the events itself.

A router proves itself with a random token, whose hash is in its ZooKeeper entry. So there is no
shared secret to configure, and a router that leaves loses the right.
"""

import hashlib
import time
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple, cast

import grpc
import msgpack

from coordinator.topology import Member, Topology
from rankband import limits
from rankband.errors import RankbandError, error_for
from rankband.model.access import digest_of
from rankband.model.events import Event, Scope
from rankband.model.recording import Counted, Outcome
from rankband.model.rules import Leaderboard
from rankband.tasks import Tasks
from shard_router.transport.siblings import socket_path

SERVICE, METHOD, TOKEN_HEADER = "rankband.peers.Partitions", "Write", "authorization"
# A slow commit, and then as long as a router waits for its nodes.
_DEADLINE_SECONDS = 4.0
_SHUN_SECONDS = 5.0
_OPTIONS = [
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_reconnect_backoff_ms", 1_000),
]

# Rank by board id and key. A key is missing where the index could not be reached.
Ranks = dict[int, dict[bytes, int]]
Written = tuple[list[Outcome], Ranks]


class Reach(IntEnum):
    """How far some events may still be passed on."""

    NOWHERE = 0
    # A call to a router's address comes to any of its workers.
    SIBLINGS = 1
    ANYWHERE = 2


class Parcel(NamedTuple):
    leaderboard_id: int
    incarnation: bytes
    partition: int
    events: Sequence[Event]
    wants_ranks: bool
    reach: Reach = Reach.NOWHERE


class Peers:
    def __init__(
        self, topology: Topology, token: str, tls: grpc.ChannelCredentials | None, tasks: Tasks
    ) -> None:
        self._topology = topology
        self._metadata = ((TOKEN_HEADER, token),)
        self._tls = tls
        self._tasks = tasks
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._shunned_until: dict[str, float] = {}
        topology.on_members = self._forget_the_departed

    def preferred(self, leaderboard: Leaderboard, partition: int, reach: Reach) -> Member | None:
        """By rendezvous hashing, so that only a departed router's partitions move. None: this."""
        me, now = self._topology.me, time.monotonic()
        if not (me.address and reach):
            return None
        others = (
            one
            for one in self._topology.members
            if one.address
            and (self._is_sibling(one) or (reach == Reach.ANYWHERE and one.address != me.address))
            and self._shunned_until.get(one.id, 0) < now
        )
        chosen = max((me, *others), key=lambda one: _weight(one, leaderboard, partition))
        return None if chosen is me else chosen

    async def forward(self, to: Member, parcel: Parcel) -> Written | None:
        """None if that failed, which it may have done after committing."""
        if to.id not in self._channels:
            self._channels[to.id] = self._channel_to(to)
        if to.worker and not self._is_sibling(to):
            parcel = parcel._replace(reach=Reach.SIBLINGS)
        call: Any = self._channels[to.id].unary_unary(f"/{SERVICE}/{METHOD}")
        try:
            reply = await call(
                msgpack.packb(parcel), metadata=self._metadata, timeout=_DEADLINE_SECONDS
            )
        except grpc.aio.AioRpcError:
            self._shunned_until[to.id] = time.monotonic() + _SHUN_SECONDS
            return None
        return _unpack_written(reply)

    def knows_token(self, token: str | None) -> bool:
        digest = digest_of(token or "").hex()
        return any(one.token_digest == digest for one in self._topology.members)

    async def close(self) -> None:
        while self._channels:
            await self._channels.popitem()[1].close()

    def _is_sibling(self, other: Member) -> bool:
        return other.worker > 0 and other.worker_folder == self._topology.me.worker_folder

    def _channel_to(self, to: Member) -> grpc.aio.Channel:
        if self._is_sibling(to):
            # Or the path would be sent as the host's name.
            options = [*_OPTIONS, ("grpc.default_authority", "localhost")]
            path = socket_path(to.worker_folder, to.worker, "grpc")
            return grpc.aio.insecure_channel(f"unix:{path}", options)
        if self._tls:
            return grpc.aio.secure_channel(to.address, self._tls, _OPTIONS)
        return grpc.aio.insecure_channel(to.address, _OPTIONS)

    def _forget_the_departed(self) -> None:
        present = {one.id for one in self._topology.members}
        self._shunned_until = {id: at for id, at in self._shunned_until.items() if id in present}
        for id in self._channels.keys() - present:
            self._tasks.start("closing", self._channels.pop(id).close(_DEADLINE_SECONDS + 1))


def unpack_parcel(packed: bytes) -> Parcel:
    parcel = Parcel(*msgpack.unpackb(packed, use_list=False))
    events, scope_of = map(Event._make, parcel.events), cache(Scope._make)
    return parcel._replace(events=[one._replace(scope=scope_of(one.scope)) for one in events])


def pack_written(written: Written) -> bytes:
    """Events that count in the same places share one Counted, and it travels once."""
    outcomes, ranks = written
    shared = {id(one[1]): one[1] for one in outcomes if not isinstance(one, RankbandError)}
    plain = [
        (one.status, str(one)) if isinstance(one, RankbandError) else (one[0], id(one[1]), *one[2:])
        for one in outcomes
    ]
    return msgpack.packb((shared, plain, ranks))


def _unpack_written(packed: bytes) -> Written:
    shared, plain, ranks = msgpack.unpackb(packed, strict_map_key=False)
    counted = {number: Counted(*fields) for number, fields in shared.items()}
    return [
        error_for(*one) if len(one) == 2 else cast(Outcome, (one[0], counted[one[1]], *one[2:]))
        for one in plain
    ], ranks


def _weight(router: Member, leaderboard: Leaderboard, partition: int) -> bytes:
    place = router.address.encode(), router.worker
    named = b"%b %d %b %d" % (leaderboard.incarnation, partition, *place)
    return hashlib.blake2b(named, digest_size=8).digest()
