"""Leaderboards and keys in the ledger, and the feed through which all changes spread."""

import json
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from rankband.errors import AlreadyExists, FailedPrecondition, NotFound, quoted
from rankband.ledger import rows
from rankband.ledger.sqlite import SqliteDatabase, Transaction
from rankband.model.access import ApiKey, Role
from rankband.model.boards import Board, State
from rankband.model.periods import ALL_TIME, SEASON, Period, season_number
from rankband.model.rules import Leaderboard, differing_rules
from rankband.v1 import admin_pb2 as pb


class Head(NamedTuple):
    board_id: int
    partition: int
    cursor: bytes
    players: int


@dataclass(frozen=True)
class Changes:
    """What changed up to `tick`. None stands for a deleted leaderboard or a revoked key."""

    tick: int
    leaderboards: dict[int, Leaderboard | None]
    # From tick 0, without the frozen ones, of which there is no end.
    boards: list[Board]
    heads: list[Head]
    keys: dict[str, ApiKey | None]


class CatalogStore:
    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database

    def changes_since(self, tick: int) -> Awaitable[Changes]:
        def read(tx: Transaction) -> Changes:
            if tx.value("tick") == tick:
                return Changes(tick, {}, [], [], {})
            boards = tx.rows("boards_since", tick) if tick else tx.rows("boards_in_use")
            return Changes(
                tx.value("tick"),
                {
                    row[1]: rows.leaderboard_from(row) if row[0] else None
                    for row in tx.rows("leaderboards_since", tick)
                },
                [rows.board_from(row) for row in boards],
                [Head(*row) for row in tx.rows("heads_since", tick)],
                {
                    id: ApiKey(id, name, Role(role), digest, created_at) if digest else None
                    for id, name, role, digest, created_at in tx.rows("keys_since", tick)
                },
            )

        return self._database.read(read)

    def create(self, rules: pb.Leaderboard, now: int) -> Awaitable[None]:
        def write(tx: Transaction) -> None:
            for row in tx.rows("leaderboard_named", rules.id):
                if differing := differing_rules(rows.leaderboard_from(row).rules, rules):
                    raise AlreadyExists(
                        f"leaderboard {quoted(rules.id)} exists with other rules:"
                        f" {', '.join(differing)}"
                    )
                return
            row = rules.id, os.urandom(8), rows.rules_json(rules), now
            tx.change("insert_leaderboard", *row, tx.tick)
            leaderboard = rows.leaderboard_named(tx, rules.id)
            for partition in range(rules.partitions):
                tx.change("insert_partition", leaderboard.id, partition)
            if ALL_TIME in leaderboard.calendar.kinds:
                rows.insert_board(tx, leaderboard, leaderboard.calendar.named(ALL_TIME), State.LIVE)

        return self._database.write(write)

    def update(
        self, name: str, change: Callable[[pb.Leaderboard], pb.Leaderboard]
    ) -> Awaitable[pb.Leaderboard]:
        def write(tx: Transaction) -> pb.Leaderboard:
            leaderboard = rows.leaderboard_named(tx, name)
            rules = change(leaderboard.rules)
            tx.change("save_rules", leaderboard.id, rows.rules_json(rules), tx.tick)
            return rules

        return self._database.write(write)

    def end_season(self, known: Leaderboard, season: Period, now: int) -> Awaitable[None]:
        """Does nothing if it has already ended. Every partition gets the boundary at once."""

        def write(tx: Transaction) -> None:
            leaderboard = rows.latest_of(tx, known)
            if leaderboard.calendar.current(SEASON, now).name != season.name:
                return
            # After every stamp so far and before every later one, whatever the clock says.
            latest = max(tx.value("last_stamp", leaderboard.id), season.start)
            boundary = min(max(now, latest + 1), season.end)
            tx.change("raise_stamps", leaderboard.id, boundary)
            rollovers = [*leaderboard.rollovers, (season_number(season) + 1, boundary)]
            tx.change("save_rollovers", leaderboard.id, json.dumps(rollovers), tx.tick)

        return self._database.write(write)

    def delete(self, name: str, force: bool) -> Awaitable[None]:
        """Ends a leaderboard at once. The leader removes its rows later."""

        def write(tx: Transaction) -> None:
            id = rows.leaderboard_named(tx, name).id
            if not force and tx.value("has_scores", id):
                raise FailedPrecondition(
                    f"leaderboard {quoted(name)} holds scores; set force to delete them"
                )
            tx.change("mark_deleted", id, tx.tick)
            tx.change("delete_partitions", id)
            gone = f"leaderboard {quoted(name)} has been deleted".encode()
            tx.change("fail_jobs_of_leaderboard", id, NotFound.status, gone, tx.tick)

        return self._database.write(write)

    async def remains_of(self, deleted_id: int) -> Leaderboard | None:
        """A deleted leaderboard, until `purge` has ended."""
        [row] = await self._database.read(lambda tx: tx.rows("leaderboard", deleted_id))
        return rows.leaderboard_from(row) if row[3] else None

    async def purge(self, deleted: Leaderboard) -> None:
        """Its boards must have been removed, which leaves none of its events in the backlog."""
        await self._database.delete_in_steps("purge_events", deleted.id)

        def write(tx: Transaction) -> None:
            tx.change("delete_plans", deleted.id)
            tx.change("mark_purged", deleted.id)

        await self._database.write(write)

    def save_key(self, key: ApiKey) -> Awaitable[int]:
        row = key.id, key.name, int(key.role), key.digest, key.created_at
        return self._database.write(lambda tx: tx.change("save_key", *row, tx.tick))

    async def revoke_key(self, id: str) -> None:
        if not await self._database.write(lambda tx: tx.value("revoke_key", id, tx.tick)):
            raise NotFound(f"there is no key with id {quoted(id)}")
