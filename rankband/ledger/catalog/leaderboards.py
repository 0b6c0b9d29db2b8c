"""Leaderboards and keys in the ledger."""

import json
import os
from collections.abc import Awaitable, Callable
from functools import partial

from rankband.errors import AlreadyExists, FailedPrecondition, NotFound, quoted
from rankband.ledger.catalog import closing, rows
from rankband.ledger.database import Transaction
from rankband.ledger.jobs import JobKind, RehomeJob
from rankband.ledger.servers import OpenTransactions, Servers, delete_in_steps
from rankband.model.access import ApiKey
from rankband.model.completion import differing_rules, require_a_round
from rankband.model.periods import ALL_TIME, SEASON, Period, season_number
from rankband.model.rules import KIND_OF_PERIOD, Leaderboard
from rankband.v1 import admin_pb2 as pb


class CatalogStore:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers

    async def create(self, rules: pb.Leaderboard, now: int) -> None:
        def insert_partitions(id: int, partitions: list[int], tx: Transaction) -> None:
            tx.change("insert_partitions", json.dumps(partitions), id)

        def edit(tx: Transaction) -> None:
            for row in tx.rows("leaderboard_named", rules.id):
                if differing := differing_rules(rows.leaderboard_from(row).rules, rules):
                    raise AlreadyExists(
                        f"leaderboard {quoted(rules.id)} exists with other rules:"
                        f" {', '.join(differing)}"
                    )
                return
            require_a_round(rules, now)
            row = rules.id, os.urandom(8), rows.rules_json(rules), now
            id = tx.value("insert_leaderboard", *row, tx.tick)
            dealt = deal_partitions(id, rules.partitions, len(self._servers.all))
            tx.change("save_servers", id, json.dumps(dealt))
            leaderboard = rows.leaderboard_named(tx, rules.id)
            for number, partitions in leaderboard.partitions_by_server.items():
                insert = partial(insert_partitions, id, partitions)
                tx.beside(self._servers[number].write, insert) if number else insert(tx)
            if ALL_TIME in leaderboard.calendar.kinds:
                rows.open_board(tx, leaderboard, leaderboard.calendar.named(ALL_TIME))

        exists = await self._servers.home.read(lambda tx: tx.rows("leaderboard_named", rules.id))
        for database in () if exists else self._servers.all[1:]:
            # Commits wait for the catalog's lock, so it is not held to find a server silent.
            await database.read(lambda tx: tx.value("tick"))
        await self._servers.edit(edit)

    def update(
        self, known: Leaderboard, change: Callable[[pb.Leaderboard], pb.Leaderboard], now: int
    ) -> Awaitable[pb.Leaderboard]:
        def edit(tx: Transaction, held: OpenTransactions) -> pb.Leaderboard:
            before = rows.latest_of(tx, known)
            rules = change(before.rules)
            if (grace_us := rules.grace.ToMicroseconds()) > before.grace_us:
                closing.keep_closed(tx, held, before, grace_us, now)
            tx.change("save_rules", known.id, rows.rules_json(rules), tx.tick)
            amendments = before.amendments
            if new := rules.periods[len(before.rules.periods) :]:
                added = {**amendments.added, **{KIND_OF_PERIOD[one]: now for one in new}}
                amendments = amendments._replace(added=added)
            if before.keep_us and rules.keep_events != before.rules.keep_events:
                amendments = amendments._replace(pruned_before=before.horizon(now))
            rows.save_amendments(tx, known.id, amendments)
            if before.has_homes and (more := set(rules.regions) - before.regions):
                ids = json.dumps([id for (id,) in tx.rows("a_live_board_of", known.id)])
                request = RehomeJob(now, regions=sorted(more)).encode()
                tx.rows("insert_jobs", ids, JobKind.REHOME.value, request, tx.tick)
            return rules

        return self._servers.fence(known, edit)

    def end_period(self, known: Leaderboard, ending: Period, now: int) -> Awaitable[None]:
        """A season or a round. Every partition has the boundary on return, also if it had ended."""

        def edit(tx: Transaction, held: OpenTransactions) -> None:
            leaderboard = rows.latest_of(tx, known)
            current, amendments = (
                leaderboard.calendar.current(ending.kind, now),
                leaderboard.amendments,
            )
            if current.name != ending.name or now >= current.end:
                return
            # After every stamp so far and before every later one, whatever the clock says.
            stamps = (one.value("last_stamp", known.id) or 0 for one in held.values())
            boundary = min(max(now, max(*stamps, current.start) + 1), current.end)
            for one in held.values():
                one.change("raise_stamps", known.id, boundary)
            if ending.kind == SEASON:
                rollovers = [*leaderboard.rollovers, (season_number(ending) + 1, boundary)]
                tx.change("save_rollovers", known.id, json.dumps(rollovers), tx.tick)
            else:
                ended = [*amendments.ended_rounds, (current.start, boundary)]
                rows.save_amendments(tx, known.id, amendments._replace(ended_rounds=ended))

        return self._servers.fence(known, edit)

    def pull_back_seasons(self, known: Leaderboard, now: int) -> Awaitable[None]:
        """A season that a clock far ahead began, by a creation or a rollover, begins now."""

        def edit(tx: Transaction, held: OpenTransactions) -> None:
            leaderboard = rows.latest_of(tx, known)
            if not leaderboard.has_season_from_the_future(now):
                return
            # Earlier seasons keep their order, a microsecond apart.
            start, rollovers = now, list[tuple[int, int]]()
            for number, boundary in reversed(leaderboard.rollovers):
                rollovers.insert(0, (number, min(boundary, start)))
                start -= 1
            tx.change("save_created_at", known.id, min(leaderboard.created_at, start))
            tx.change("save_rollovers", known.id, json.dumps(rollovers), tx.tick)
            for one in held.values():
                one.change("lower_stamps", known.id, now)

        return self._servers.fence(known, edit)

    def delete(self, known: Leaderboard, force: bool) -> Awaitable[None]:
        """Ends a leaderboard at once. The leader removes its rows later."""

        def has_scores(tx: Transaction, held: OpenTransactions) -> bool:
            ids = json.dumps([id for (id,) in tx.rows("boards_in_use_of", known.id)])
            archived = tx.value("has_archives", known.id)
            return bool(archived) or any(one.rows("sizes", ids) for one in held.values())

        def edit(tx: Transaction, held: OpenTransactions) -> None:
            name = quoted(rows.latest_of(tx, known).name)
            if not force and has_scores(tx, held):
                raise FailedPrecondition(
                    f"leaderboard {name} holds scores; set force to delete them"
                )
            tx.change("mark_deleted", known.id, tx.tick)
            gone = f"leaderboard {name} has been deleted".encode()
            tx.change("fail_jobs_of_leaderboard", known.id, NotFound.status, gone, tx.tick)

        return self._servers.fence(known, edit)

    async def remains_of(self, deleted_id: int) -> Leaderboard | None:
        """A deleted leaderboard, until `purge` has ended. No commit can reach it any more."""
        for row in await self._servers.home.read(lambda tx: tx.rows("remains", deleted_id)):
            deleted = rows.leaderboard_from(row)
            await self._servers.write_each(
                deleted, lambda tx: tx.change("delete_partitions", deleted_id)
            )
            return deleted
        return None

    async def purge(self, deleted: Leaderboard) -> None:
        for table in "events", "league_rows":
            await self._servers.purge(deleted, table, deleted.id)
        for server in deleted.partitions_by_server:
            await delete_in_steps(self._servers[server], "delete_event_files", deleted.id)
        await delete_in_steps(self._servers.home, "delete_notices", deleted.id)

        def edit(tx: Transaction) -> None:
            tx.change("delete_plans", deleted.id)
            tx.change("delete_bans_on", deleted.incarnation)
            tx.change("mark_purged", deleted.id)

        await self._servers.edit(edit)

    def save_key(self, key: ApiKey) -> Awaitable[int]:
        row = (
            key.id,
            key.name,
            int(key.role),
            key.digest,
            key.created_at,
            json.dumps(sorted(key.leaderboards)),
            key.expires_at,
            key.signing_key,
        )
        return self._servers.edit(lambda tx: tx.change("save_key", *row, tx.tick))

    async def revoke_key(self, id: str) -> None:
        if not await self._servers.edit(lambda tx: tx.change("revoke_key", id, tx.tick)):
            raise NotFound(f"there is no key with id {quoted(id)}")


def deal_partitions(leaderboard_id: int, partitions: int, servers: int) -> list[int]:
    """Each partition's server. Leaderboards start on different ones, to spread the small ones."""
    return [(leaderboard_id - 1 + partition) % servers for partition in range(partitions)]
