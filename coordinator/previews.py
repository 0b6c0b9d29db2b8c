"""A previewed rebalance as text, which its caller gives back to have exactly that done."""

import base64
import hashlib
import struct
import zlib
from contextlib import suppress
from typing import NamedTuple

from coordinator.generations import Generations
from rankband import limits
from rankband.errors import FailedPrecondition, InvalidArgument, quoted
from rankband.model.bands import BandTable
from rankband.model.keys import cut
from rankband.v1 import admin_pb2 as pb

# The players, and digests of what must stay as it was; the edges follow.
_HEAD = struct.Struct(">Q8s8s8s8s8s8s")
_MOST_BYTES = _HEAD.size + 64 * limits.BANDS
# Fewer new players than this cannot make a node much fuller than the preview showed.
_FEW_PLAYERS = 1_000


class Preview(NamedTuple):
    players: int
    leaderboard: bytes
    current_period: bytes
    request: bytes
    old_edges: bytes
    nodes: bytes
    new_edges: bytes
    joined_edges: bytes

    @classmethod
    def of(
        cls, generations: Generations, request: pb.RebalanceRequest, new: BandTable, players: int
    ) -> Preview:
        leaderboard, board = generations.leaderboard, generations.board
        facts = (
            leaderboard.incarnation,
            leaderboard.calendar.current(board.kind, generations.backends.clock()).name,
            (board.slot, request.bands, request.now),
            generations.current().edges,
            new.shards,
            new.edges,
        )
        digests = (hashlib.blake2b(repr(one).encode(), digest_size=8).digest() for one in facts)
        return cls._make((players, *digests, b"".join(new.edges)))

    @classmethod
    def decode(cls, text: str) -> Preview:
        with suppress(ValueError, zlib.error, struct.error):
            inflater = zlib.decompressobj()
            body = inflater.decompress(base64.urlsafe_b64decode(text), _MOST_BYTES)
            if inflater.eof:
                return cls._make((*_HEAD.unpack_from(body), body[_HEAD.size :]))
        raise _damaged()

    def encode(self) -> str:
        body = _HEAD.pack(*self[:-1]) + self.joined_edges
        return base64.urlsafe_b64encode(zlib.compress(body)).decode()

    def table(self, generations: Generations, request: pb.RebalanceRequest) -> BandTable:
        """The previewed table, unless something that the preview took for granted has changed."""
        name, width = generations.leaderboard.name, generations.leaderboard.key_format.prefix_bytes
        edges = cut(self.joined_edges, width)
        table = generations.plan(edges, self.players)
        now = Preview.of(generations, request, table, self.players)
        for is_same, what in (
            (now.leaderboard == self.leaderboard, f"{quoted(name)} is another leaderboard now"),
            (now.current_period == self.current_period, "a new period has begun"),
            (now.request == self.request, "`board`, `bands` or `now` is not the preview's"),
            # The new edges are there already if this is a retry.
            (now.old_edges in (self.old_edges, self.new_edges), "the board has been rebalanced"),
            (now.nodes == self.nodes, "the nodes have changed"),
        ):
            if not is_same:
                raise _outdated(what)
        if len(self.joined_edges) % width or len(edges) >= limits.BANDS:
            raise _damaged()
        if edges != sorted(set(edges)):
            raise _damaged()
        return table

    def check_size(self, players: int) -> None:
        if players > self.players + max(self.players // 4, _FEW_PLAYERS):
            raise _outdated(f"the board has grown from {self.players:,} players to {players:,}")


def _outdated(what: str) -> FailedPrecondition:
    return FailedPrecondition(f"the preview no longer holds: {what}; nothing was moved")


def _damaged() -> InvalidArgument:
    return InvalidArgument("plan is damaged; pass it on as the dry run gave it")
