"""Leaderboards, boards and keys in the ledger, and the feed through which their changes spread."""

import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from google.protobuf import json_format

from rankband.errors import AlreadyExists, FailedPrecondition, NotFound, quoted
from rankband.ledger.backlog import Backlog
from rankband.ledger.sqlite import SqliteDatabase, Transaction
from rankband.model.access import ApiKey, Role
from rankband.model.rules import ALL_TIME, Board, Leaderboard, differing_rules
from rankband.v1 import admin_pb2 as pb

_PURGED_PER_TRANSACTION = 5_000


@dataclass(frozen=True)
class Changes:
    """What changed up to `tick`. None stands for a deleted leaderboard or a revoked key."""

    tick: int
    leaderboards: dict[int, Leaderboard | None]
    boards: list[Board]
    # Board id, partition, cursor.
    heads: list[tuple[int, int, bytes]]
    keys: dict[str, ApiKey | None]


class CatalogStore:
    def __init__(self, database: SqliteDatabase, backlog: Backlog) -> None:
        self._database = database
        self._backlog = backlog

    def changes_since(self, tick: int) -> Awaitable[Changes]:
        def read(tx: Transaction) -> Changes:
            if tx.value("tick") == tick:
                return Changes(tick, {}, [], [], {})
            return Changes(
                tx.value("tick"),
                {
                    id: Leaderboard(id, incarnation, _parse(rules)) if name else None
                    for id, name, incarnation, rules in tx.rows("leaderboards_since", tick)
                },
                [Board(*row) for row in tx.rows("boards_since", tick)],
                tx.rows("heads_since", tick),
                {
                    id: ApiKey(id, name, Role(role), digest, created_at) if digest else None
                    for id, name, role, digest, created_at in tx.rows("keys_since", tick)
                },
            )

        return self._database.read(read)

    def create(self, rules: pb.Leaderboard, now: int) -> Awaitable[None]:
        def write(tx: Transaction) -> None:
            for _, stored in tx.rows("leaderboard_named", rules.id):
                if differing := differing_rules(_parse(stored), rules):
                    raise AlreadyExists(
                        f"leaderboard {quoted(rules.id)} exists with other rules:"
                        f" {', '.join(differing)}"
                    )
                return
            id = tx.value("insert_leaderboard", rules.id, os.urandom(8), _json(rules), now, tx.tick)
            for partition in range(rules.partitions):
                tx.change("insert_partition", id, partition)
            tx.value("insert_board", id, ALL_TIME, tx.tick)

        return self._database.write(write)

    def update(
        self, name: str, change: Callable[[pb.Leaderboard], pb.Leaderboard]
    ) -> Awaitable[pb.Leaderboard]:
        def write(tx: Transaction) -> pb.Leaderboard:
            id, stored = _named(tx, name)
            rules = change(stored)
            tx.change("save_rules", id, _json(rules), tx.tick)
            return rules

        return self._database.write(write)

    def delete(self, name: str, force: bool) -> Awaitable[None]:
        """Ends a leaderboard at once. Its rows go later, in `purge`."""

        def write(tx: Transaction) -> None:
            id, _ = _named(tx, name)
            if not force and tx.value("has_scores", id):
                raise FailedPrecondition(
                    f"leaderboard {quoted(name)} holds scores; set force to delete them"
                )
            tx.change("mark_deleted", id, tx.tick)
            tx.change("delete_partitions", id)

        return self._database.write(write)

    async def purge(self, board: Board) -> None:
        """Removes a board of a deleted leaderboard, in steps that other writes can get between."""
        await self._backlog.empty()
        await self._purge_rows("purge_events", board.leaderboard_id)
        await self._purge_rows("purge_standings", board.id)

        def write(tx: Transaction) -> None:
            tx.change("delete_heads", board.id)
            tx.change("delete_board", board.id)

        await self._database.write(write)

    async def _purge_rows(self, statement: str, owner: int) -> None:
        while await self._database.write(
            lambda tx: tx.change(statement, owner, _PURGED_PER_TRANSACTION)
        ):
            pass

    async def edges(self, leaderboard: Leaderboard, board: Board) -> list[bytes]:
        joined = await self._database.read(lambda tx: tx.value("edges", board.id))
        width = leaderboard.key_format.prefix_bytes
        return [joined[at : at + width] for at in range(0, len(joined), width)]

    def save_edges(self, board: Board, edges: Sequence[bytes]) -> Awaitable[int]:
        return self._database.write(lambda tx: tx.change("save_edges", board.id, b"".join(edges)))

    def save_key(self, key: ApiKey) -> Awaitable[int]:
        row = key.id, key.name, int(key.role), key.digest, key.created_at
        return self._database.write(lambda tx: tx.change("save_key", *row, tx.tick))

    async def revoke_key(self, id: str) -> None:
        if not await self._database.write(lambda tx: tx.value("revoke_key", id, tx.tick)):
            raise NotFound(f"there is no key with id {quoted(id)}")


def unknown_leaderboard(name: str) -> NotFound:
    return NotFound(f"leaderboard {quoted(name)} does not exist")


def _named(tx: Transaction, name: str) -> tuple[int, pb.Leaderboard]:
    for id, rules in tx.rows("leaderboard_named", name):
        return id, _parse(rules)
    raise unknown_leaderboard(name)


def _json(rules: pb.Leaderboard) -> str:
    return json_format.MessageToJson(rules, preserving_proto_field_name=True, indent=None)


def _parse(rules: str) -> pb.Leaderboard:
    return json_format.Parse(rules, pb.Leaderboard())
