"""Voids, bans and erasure in the ledger.

A change first alters what is true: an event's state, or the blocklist. `refold` then makes a
player's standings follow, and can be repeated. Commits wait while a player's partition is locked,
so a player with many events is read from a snapshot, and erased in steps.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple

from rankband import limits
from rankband.clock import DAY_US
from rankband.errors import FailedPrecondition, Unavailable, quoted
from rankband.ledger.catalog.rows import boards_with_ids
from rankband.ledger.database import Transaction
from rankband.ledger.jobs import JobKind, PlayerJob, insert_job
from rankband.ledger.players import blocklist
from rankband.ledger.players.merging import accounts_of, guests_of
from rankband.ledger.players.partition_rows import PLACES_PER_STEP, PartitionRows, Placed, scanning
from rankband.ledger.players.player_rows import PlayerRows, with_player
from rankband.ledger.servers import Servers, delete_in_steps
from rankband.model.boards import Board, State
from rankband.model.events import ID_SEPARATOR, identity_range
from rankband.model.fold import Standing
from rankband.model.refold import Place, Played, Refold, board_ids_in
from rankband.model.rules import Leaderboard
from rankband.v1 import admin_pb2 as pb

_LEADERBOARDS_PER_STEP = 500
_BATCH_BYTES_PER_STEP = 1 << 20
_MOST_PASSES = 10


class _Reading(NamedTuple):
    """What a player's standings should be, and what they were at the same moment."""

    refold: Refold
    held: dict[Place, Standing]


class Ban(NamedTuple):
    player: bytes
    scope: bytes
    made_at: int
    reason: bytes


class Moderation:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        # Two searches at once would each take the other's partitions for busy.
        self._search_turns = [asyncio.Lock() for _ in servers.all]

    async def set_counting(
        self, leaderboard: Leaderboard, player: bytes, match: bytes, counts: bool
    ) -> int:
        """Voids or restores an event. Gives the job that carries this to frozen boards."""

        def change(rows: PlayerRows, is_checked: bool) -> int | None:
            event = rows.event(match)
            board_ids = sorted(board_ids_in(event.board_ids))
            reading = _read_if_few(leaderboard, player, board_ids, {match: counts}, rows)
            if not (reading or is_checked):
                return None
            rows.save_events({match: event.with_verdict(counts)})
            if reading:
                _amend(reading, reading.refold.standings, rows)
            # The job commits no later than the change, so no crash leaves a change without one.
            # It waits for this partition's lock, and finds nothing to do if the change is lost.
            job = PlayerJob(player, leaderboard.id, board_ids=board_ids).encode()
            return rows.partition.tx.beside(
                self._servers.edit, partial(insert_job, JobKind.REFOLD, job)
            )

        is_checked = leaderboard.rules.operator != pb.OPERATOR_SUM
        attempt = partial(self._with_lock, leaderboard, player)
        while (job_id := await attempt(partial(change, is_checked=is_checked))) is None:
            if not await self.is_banned(leaderboard, player):
                await self.check_sums(leaderboard, player, {match: counts})
            is_checked = True
        # Only now, or a router could cache the event's metadata again before the change shows.
        await self._servers.edit(lambda tx: tx.change("insert_invalidation", tx.tick, b""))
        return job_id

    def set_ban(
        self, leaderboard: Leaderboard | None, player: bytes, reason: bytes | None, now: int
    ) -> Awaitable[int]:
        """Bans a player, or with no `reason` ends that. Gives the job that follows it up."""
        scope = leaderboard.incarnation if leaderboard else blocklist.EVERYWHERE
        ends_all = leaderboard is None and reason is None

        def edit(tx: Transaction) -> int:
            for key in blocklist.read_keys(tx):
                tx.change("delete_ban", *blocklist.digests(key, [player]), scope, int(ends_all))
            if reason is not None:
                [digest] = blocklist.digests(blocklist.writing_key(tx), [player])
                tx.change("save_mark", digest, blocklist.BAN, scope, now, player, reason)
            job = PlayerJob(player, leaderboard.id if leaderboard else 0)
            return insert_job(JobKind.REFOLD, job.encode(), tx)

        return self._servers.edit(edit)

    def is_banned(self, leaderboard: Leaderboard | None, player: bytes) -> Awaitable[bool]:
        """Without a leaderboard: whether they are banned everywhere."""
        scope = leaderboard.incarnation if leaderboard else blocklist.EVERYWHERE
        return self._servers.home.scan(partial(blocklist.is_banned, scope, player))

    async def check_sums(
        self, leaderboard: Leaderboard, player: bytes, counting: Mapping[bytes, bool] = {}
    ) -> None:
        """What a banned player submits is not folded, so nothing has kept it within int64.

        `counting` says of some matches whether to count them, whatever is on record.
        """
        if leaderboard.rules.operator == pb.OPERATOR_SUM:
            refold = (await self._read(leaderboard, player, counting)).refold
            refold.check_sums(refold.standings)

    def bans(self, after: tuple[bytes, bytes], limit: int) -> Awaitable[list[Ban]]:
        return self._servers.home.read(
            lambda tx: [Ban(*row) for row in tx.rows("bans_after", *after, limit)]
        )

    def bans_of(self, player: bytes) -> Awaitable[list[Ban]]:
        return self._servers.home.read(lambda tx: [Ban(*row) for row in tx.rows("bans_of", player)])

    async def leaderboards_of(
        self, player: bytes, among: Iterable[Leaderboard]
    ) -> list[Leaderboard]:
        """Those where the player has events, or may get one from a commit that is under way."""

        def find(some: list[Leaderboard], tx: Transaction) -> set[int]:
            partitions = [value for one in some for value in (one.id, one.partition_of(player))]
            # In this order, so that no commit can end unseen between the two.
            busy = tx.bulk("fence_idle_partitions", partitions, 2)
            return {
                id for (id,) in busy + tx.bulk("played_on", partitions, 2, *identity_range(player))
            }

        by_server: dict[int, list[Leaderboard]] = {}
        for leaderboard in among:
            by_server.setdefault(leaderboard.server_of(player), []).append(leaderboard)
        found: list[Leaderboard] = []
        for server, leaderboards in by_server.items():
            database = self._servers[server]
            for first in range(0, len(leaderboards), _LEADERBOARDS_PER_STEP):
                some = leaderboards[first : first + _LEADERBOARDS_PER_STEP]
                async with self._search_turns[server]:
                    ids = await database.rewrite_partitions(partial(find, some))
                found += (one for one in some if one.id in ids)
        return found

    async def refold(
        self, leaderboard: Leaderboard, player: bytes, only: Sequence[int]
    ) -> list[Placed]:
        """On some of the player's boards, or all. It changes those that are on the nodes."""

        def at_once(rows: PlayerRows) -> list[Placed] | None:
            # Only their events tell which groups they are in.
            if only and not leaderboard.names_groups and rows.is_hidden():
                placed = [Placed(board, player, None) for board in rows.partition.boards(only)]
                rows.partition.put_standings([one for one in placed if one.board.is_indexed])
                return placed
            reading = _read_if_few(leaderboard, player, only, {}, rows)
            return _amend(reading, reading.refold.standings, rows)[0] if reading else None

        if (placed := await self._with_lock(leaderboard, player, at_once)) is not None:
            return placed
        boards_before = None
        for _ in range(_MOST_PASSES):
            reading = await self._read_snapshot(leaderboard, player, only, {})
            placed, has_changed = [], False
            for places in batched(reading.refold.standings, PLACES_PER_STEP, strict=False):
                amend = partial(_amend, reading, places)
                some, changed = await self._with_lock(leaderboard, player, amend)
                placed += some
                has_changed |= changed
            # A board that was thawed or frozen during the snapshot was read halfway through that.
            if (boards := {one.board for one in placed}) == boards_before and not has_changed:
                return placed
            boards_before = boards
        raise Unavailable("the player's boards keep changing")

    async def boards_of(self, leaderboard: Leaderboard, player: bytes) -> list[Board]:
        places = (await self._read(leaderboard, player, {})).refold.standings
        return await self.boards_among({board_id for board_id, _ in places})

    def boards_among(self, ids: Iterable[int]) -> Awaitable[list[Board]]:
        return self._servers.home.scan(partial(boards_with_ids, ids=list(ids)))

    async def hide(self, leaderboard: Leaderboard, player: bytes) -> set[Board]:
        """Takes a hidden player off the live boards without reading their events."""
        ids = await self._servers.home.read(lambda tx: tx.rows("boards_in_use_of", leaderboard.id))
        live = [one for one in await self.boards_among(id for (id,) in ids) if one.is_indexed]
        where = self._servers, leaderboard, leaderboard.partition_of(player)
        places = await scanning(*where, lambda rows: rows.places_of([player], live))

        def remove(some: Sequence[Place], rows: PlayerRows) -> list[Board]:
            boards = _boards_of(some, rows) if rows.is_hidden() else {}
            gone = [Placed(boards[id], one, None) for id, one in some if id in boards]
            rows.partition.put_standings([one for one in gone if one.board.is_indexed])
            return list(boards.values())

        steps = (partial(remove, some) for some in batched(places, PLACES_PER_STEP, strict=False))
        return {one for step in steps for one in await self._with_lock(leaderboard, player, step)}

    def begin_erasing(self, player: bytes, now: int) -> Awaitable[list[int]]:
        """The ids that were merged into theirs go too. Gives a job for each."""

        def begin(one: bytes, guests: list[bytes], tx: Transaction) -> int:
            [digest] = blocklist.digests(blocklist.writing_key(tx), [one])
            tx.change(
                "save_mark", digest, blocklist.ERASED_PLAYER, blocklist.EVERYWHERE, now, None, None
            )
            tx.change("save_erasure", digest, now, tx.tick)
            job = PlayerJob(one, 0, token=secrets.token_hex(8), guests=guests)
            return insert_job(JobKind.ERASE, job.encode(), tx)

        def edit(tx: Transaction) -> list[int]:
            for account in accounts_of([player], tx).values():
                raise FailedPrecondition(
                    f"{quoted(player)} has been merged into {quoted(account)}; erase that player"
                )
            if guests := guests_of(player, tx):
                tx.change("delete_merges", player)
                found = [
                    one for key in blocklist.read_keys(tx) for one in blocklist.digests(key, guests)
                ]
                tx.keyed("delete_marks", found, blocklist.MERGED)
            return [begin(player, guests, tx), *(begin(guest, [], tx) for guest in guests)]

        return self._servers.edit(edit)

    async def erase_events(
        self, leaderboard: Leaderboard, ids: Sequence[bytes], handled: Collection[Board], now: int
    ) -> bool:
        """Given the player's id, and then their guests', under which a retry may come too.

        Gives False, halfway, if the player has got onto another board or one has been sealed.
        """
        player = ids[0]
        was_live = {board.id: board.state is State.LIVE for board in handled}

        def step(rows: PlayerRows) -> bool | None:
            """Gives whether more may be left."""
            limit = max(rows.partition.events_per_step // len(ids), 1)
            if not (events := rows.first_events(limit)):
                return False
            refold = Refold(leaderboard, player)
            refold.add(event._replace(counts=False) for event in events)
            boards = _boards_of(refold.standings, rows)
            if any(was_live.get(id) != (one.state is State.LIVE) for id, one in boards.items()):
                return None
            identities = [id + ID_SEPARATOR + event.match for event in events for id in ids]
            remember = partial(blocklist.save_erased_events, leaderboard, identities, now)
            rows.partition.write_home(remember)
            rows.delete_events(events)
            live = [
                place for place in refold.standings if place[0] in boards and was_live[place[0]]
            ]
            rows.partition.put_standings([Placed(boards[id], one, None) for id, one in live])
            return len(events) == limit

        while is_more_left := await self._with_lock(leaderboard, player, step):
            pass
        return is_more_left is not None

    async def forget_batches(
        self, leaderboard: Leaderboard, board: Board, partition: int, through: bytes
    ) -> None:
        where, database = (board.id, partition, through), self._servers.of(leaderboard, partition)
        await delete_in_steps(database, "delete_batches_through", *where, _BATCH_BYTES_PER_STEP)

    async def finish_erasing(self, player: bytes) -> None:
        def write(tx: Transaction) -> None:
            for statement in ("delete_profile", "delete_friends_of", "scrub_bans"):
                tx.change(statement, player)
            tx.change("scrub_audit", player, b"")
            tx.change("prune_invalidations", tx.tick)
            tx.change("insert_invalidation", tx.tick, None)

        # Any number of players may have them as a friend.
        await delete_in_steps(self._servers.home, "delete_friend", player)
        await self._servers.home.write(write)

    def prune_erasures(self, now: int) -> Awaitable[int]:
        """Those that are older than any token."""
        oldest = now - limits.TOKEN_DAYS * DAY_US
        return self._servers.home.write(lambda tx: tx.change("prune_erasures", oldest))

    async def scrub(self) -> None:
        for database in self._servers.all:
            await database.scrub()

    def _with_lock[T](
        self, leaderboard: Leaderboard, player: bytes, work: Callable[[PlayerRows], T]
    ) -> Awaitable[T]:
        return with_player(self._servers, leaderboard, player, work)

    async def _read(
        self, leaderboard: Leaderboard, player: bytes, counting: Mapping[bytes, bool]
    ) -> _Reading:
        read = partial(_read_if_few, leaderboard, player, (), counting)
        return await self._with_lock(leaderboard, player, read) or await self._read_snapshot(
            leaderboard, player, (), counting
        )

    async def _read_snapshot(
        self,
        leaderboard: Leaderboard,
        player: bytes,
        only: Collection[int],
        counting: Mapping[bytes, bool],
    ) -> _Reading:
        def read(tx: Transaction) -> _Reading:
            partition = leaderboard.partition_of(player)
            rows = PlayerRows(PartitionRows(self._servers, leaderboard, partition, tx), player)
            return _reading_of(
                rows.all_events(only), Refold(leaderboard, player, only), counting, rows
            )

        database = self._servers[leaderboard.server_of(player)]
        async with database.snapshot() as run:
            async with database.flushed():
                await run(lambda tx: tx.value("tick"))
            return await run(read)


def _read_if_few(
    leaderboard: Leaderboard,
    player: bytes,
    only: Collection[int],
    counting: Mapping[bytes, bool],
    rows: PlayerRows,
) -> _Reading | None:
    if len(events := rows.first_events(limit := rows.partition.events_per_step)) == limit:
        return None
    return _reading_of([events], Refold(leaderboard, player, only), counting, rows)


def _reading_of(
    pages: Iterable[list[Played]], refold: Refold, counting: Mapping[bytes, bool], rows: PlayerRows
) -> _Reading:
    for page in pages:
        refold.add(
            event._replace(counts=counting[event.match]) if event.match in counting else event
            for event in page
        )
    return _Reading(refold, rows.partition.standings(refold.standings))


def _amend(
    reading: _Reading, places: Collection[Place], rows: PlayerRows
) -> tuple[list[Placed], bool]:
    """Gives the player some of the standings of a reading. With whether any had to change."""
    refold, then = reading
    if not (boards := _boards_of(places, rows)):
        return [], False
    now, placed = rows.partition.standings(places), []
    if is_shown := not rows.is_hidden():
        refold.check_sums(places)
    for place in places:
        if board := boards.get(place[0]):
            new = refold.carried_forward(place, then.get(place), now.get(place))
            placed.append(Placed(board, place[1], new if is_shown else None))
    # A frozen board is left to the leader, even while its standings are in the ledger.
    indexed = [one for one in placed if one.board.is_indexed]
    return placed, rows.partition.set_standings(now, indexed)


def _boards_of(places: Iterable[Place], rows: PlayerRows) -> dict[int, Board]:
    return {one.id: one for one in rows.partition.boards({id for id, _ in places})}
