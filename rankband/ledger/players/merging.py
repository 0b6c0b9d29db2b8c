"""Makes a guest's events an account's.

Once a merge is recorded, the guest is hidden and their new events go to the account. Their old
ones are copied before they are deleted, so a retry finds each under one id or the other.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial

from rankband import limits
from rankband.errors import FailedPrecondition, InvalidArgument, Unavailable, quoted
from rankband.ledger.catalog import rows as catalog_rows
from rankband.ledger.commit.committer import Commit
from rankband.ledger.commit.known_events import boards_played_on
from rankband.ledger.database import Transaction
from rankband.ledger.jobs import JobKind, PlayerJob, insert_job
from rankband.ledger.leagues.rows import LastSeat, LeagueRows, player_row
from rankband.ledger.players import blocklist
from rankband.ledger.players.homes import with_homes
from rankband.ledger.players.partition_rows import PartitionRows, Range, scanning
from rankband.ledger.players.player_rows import PlayerRows, with_player
from rankband.ledger.players.profiles import (
    ProfileChange,
    read_friends,
    read_profiles,
    write_profiles,
)
from rankband.ledger.servers import ROWS_PER_DELETE, Servers
from rankband.model.boards import Board, State, homes_among
from rankband.model.events import SEAT, Event, Scope, StoredEvent, identity_range
from rankband.model.refold import board_ids_in, listed_boards
from rankband.model.rules import Leaderboard

Committing = Callable[[Leaderboard, int, Sequence[Event], int], Awaitable[Commit]]


class Merging:
    def __init__(self, servers: Servers, commit: Committing) -> None:
        self._servers, self._commit = servers, commit

    def begin(self, guest: bytes, into: bytes, now: int) -> Awaitable[list[int]]:
        """Gives the jobs that follow it up."""

        def edit(tx: Transaction) -> list[int]:
            known = accounts_of([guest, into], tx)
            if (account := known.get(into, into)) == guest:
                raise InvalidArgument(f"{quoted(guest)} and {quoted(into)} are one player")
            if known.get(guest, account) != account:
                raise FailedPrecondition(
                    f"{quoted(guest)} has been merged into {quoted(known[guest])} already"
                )
            guests = {guest, *guests_of(guest, tx), *guests_of(account, tx)}
            if len(guests) > limits.MERGED_IDS:
                raise FailedPrecondition(f"an account takes at most {limits.MERGED_IDS:,} ids")
            _check_friends(account, guests, tx)
            own, theirs = blocklist.digests(blocklist.writing_key(tx), [guest, account])
            tx.change("insert_merge", guest, account)
            tx.change("pass_guests_on", guest, account)
            tx.change("save_mark", own, blocklist.MERGED, blocklist.EVERYWHERE, now, None, None)
            jobs = [insert_job(JobKind.MERGE, PlayerJob(guest, 0).encode(), tx)]
            for key in blocklist.read_keys(tx):
                [digest] = blocklist.digests(key, [guest])
                if tx.change("copy_bans", digest, theirs, account, b""):
                    jobs.append(insert_job(JobKind.REFOLD, PlayerJob(account, 0).encode(), tx))
                tx.keyed("delete_marks", [digest], blocklist.BAN)
            return jobs

        return self._servers.edit(edit)

    def accounts_of(self, players: Collection[bytes]) -> Awaitable[dict[bytes, bytes]]:
        """Without those that have not been merged."""
        return self._servers.home.read(partial(accounts_of, players))

    def guests_of(self, account: bytes) -> Awaitable[list[bytes]]:
        return self._servers.home.read(partial(guests_of, account))

    async def copy_events(
        self, leaderboard: Leaderboard, guest: bytes, account: bytes, now: int
    ) -> None:
        """A match that the account has stays as it is."""
        await _Copy(self._servers, self._commit, leaderboard, guest, account).run(now)

    async def delete_events(self, leaderboard: Leaderboard, guest: bytes) -> None:
        def step(rows: PlayerRows) -> bool:
            rows.require_whole()
            if events := rows.first_events(rows.partition.events_per_step):
                rows.delete_events(events)
            return bool(events)

        while await with_player(self._servers, leaderboard, guest, step):
            pass

    async def move_profile(
        self, guest: bytes, account: bytes, now: int, no_homes_at: int | None
    ) -> list[int]:
        """The account takes what it lacks, and both lists of friends. Gives jobs as `put` does."""
        home, step = self._servers.home, (guest, account, ROWS_PER_DELETE)

        def pass_friend_on(tx: Transaction) -> int:
            tx.change("pass_friend_on", *step)
            dropped = tx.change("drop_friend", *step)
            _require_merged(guest, account, tx, locking=True)
            return dropped

        def write(tx: Transaction) -> list[int]:
            found, jobs = read_profiles([guest, account], tx), []
            if guest in found:
                # Their locks come before those of their friendships, and in order, as in `put`.
                tx.keyed("touch_profiles", sorted([guest, account]))
                [friends] = read_friends([guest], tx)
                for statement in "delete_profile", "delete_friends_of":
                    tx.change(statement, guest)
                # All of them, even if a list has grown too long since the merge began.
                others = (one for one in friends if one not in (guest, account))
                tx.bulk("insert_friendships", [id for one in others for id in (account, one)], 2)
                pairs = zip(found[guest], found.get(account, (b"",) * 3), strict=True)
                name, url, region = (None if held else offered for offered, held in pairs)
                change = ProfileChange(name, url, region, None)
                jobs = write_profiles({account: change}, now, no_homes_at, tx)
            _require_merged(guest, account, tx, locking=True)
            return jobs

        while await home.write(pass_friend_on):
            pass
        return await home.write(write)


def accounts_of(players: Collection[bytes], tx: Transaction) -> dict[bytes, bytes]:
    return dict(tx.keyed("accounts_of", list(players)))


def guests_of(account: bytes, tx: Transaction) -> list[bytes]:
    return [guest for (guest,) in tx.rows("guests_of", account)]


def _check_friends(account: bytes, guests: Collection[bytes], tx: Transaction) -> None:
    """Earlier guests still have theirs if their merges are under way."""
    own, *others = read_friends([account, *guests], tx)
    friends = set(own).union(*others) - {account, *guests}
    if len(friends) > max(limits.BATCH_PLAYERS, len(own)):
        raise FailedPrecondition(
            f"together they have {len(friends):,} friends, and a player can have"
            f" {limits.BATCH_PLAYERS:,}; shorten one of the lists first"
        )


def _require_merged(guest: bytes, account: bytes, tx: Transaction, locking: bool = False) -> None:
    """Nothing may be given to an account that has been erased or merged meanwhile."""
    if locking:
        tx.rows("lock_catalog")
    if accounts_of([guest], tx).get(guest) != account:
        raise Unavailable("the account has changed during the merge")


class _Copy:
    def __init__(
        self,
        servers: Servers,
        commit: Committing,
        leaderboard: Leaderboard,
        guest: bytes,
        account: bytes,
    ) -> None:
        self._servers, self._commit, self._leaderboard = servers, commit, leaderboard
        self._guest, self._account = guest, account
        self._is_apart = leaderboard.partition_of(guest) != leaderboard.partition_of(account)
        # The account's cohort on each board of a league, and their home in each period.
        self._cohorts: dict[str, bytes] = {}
        self._homes: dict[str, str] = {}

    async def run(self, now: int) -> None:
        leaderboard, (first, end) = self._leaderboard, identity_range(self._guest)
        # Seats go first, since they say where the events count.
        await self._each_page((first + SEAT, end), partial(self._copy_seats, now))
        if leaderboard.has_homes:
            partition = leaderboard.partition_of(self._account)
            self._homes = await scanning(self._servers, leaderboard, partition, self._read_homes)
        await self._each_page(
            (first, first + SEAT), lambda page: self._as_account(partial(self._save, page))
        )

    async def _each_page(
        self, within: Range, take: Callable[[dict[bytes, StoredEvent]], Awaitable[None]]
    ) -> None:
        ranges: Sequence[Range] = [within]
        first, _ = identity_range(self._guest)

        def read(rows: PlayerRows) -> tuple[list[tuple[bytes, StoredEvent]], Sequence[Range]]:
            rows.require_whole()
            return rows.partition.events_in(ranges)

        while ranges:
            events, ranges = await self._locked(self._guest, read)
            if events:
                await take({identity.removeprefix(first): event for identity, event in events})

    async def _copy_seats(self, now: int, seats: dict[bytes, StoredEvent]) -> None:
        last = None
        if self._leaderboard.league:
            last = await self._locked(self._guest, _last_seat)
            await self._seat_anew(seats, now)
        await self._as_account(partial(self._take_seats, seats, last))

    async def _seat_anew(self, seats: dict[bytes, StoredEvent], now: int) -> None:
        """In a running period, an account keeps the division that it has earned.

        Nor can it take a seat in another partition, since commits read a cohort in their own.
        """
        leaderboard, league = self._leaderboard, self._leaderboard.league
        assert league
        period = leaderboard.calendar.at(leaderboard.calendar.kinds[0], now)
        if not (period and (seat := seats.get(SEAT + period.name.encode()))):
            return
        if own := await self._locked(self._account, _last_seat):
            joining = "", own.pool
        elif self._is_apart:
            joining = league.divisions[league.level_of(seat.groups)], seat.metadata.decode()
        else:
            return
        join = Event(self._account, b"", 0, 0, None, now, Scope(joining=joining))
        await self._commit(leaderboard, leaderboard.partition_of(self._account), [join], now)

    def _take_seats(
        self, seats: dict[bytes, StoredEvent], last: LastSeat | None, rows: PlayerRows
    ) -> None:
        own = rows.events(seats)
        # Attempts are counted as the events are copied.
        new = {match: seat._replace(points=0) for match, seat in seats.items() if match not in own}
        rows.save_events(new)
        if not self._leaderboard.league:
            return
        boards = rows.partition.boards([int(seat.board_ids) for seat in new.values()])
        for board in boards if self._is_apart else ():
            if board.is_indexed:
                raise Unavailable(f"the merge waits for {board.period} to freeze")
        league_rows = LeagueRows(rows.partition.tx, *rows.partition.where)
        taken = [(match.removeprefix(SEAT).decode(), seat.groups) for match, seat in new.items()]
        league_rows.take_seats(self._account, self._guest, taken)
        if last and last[:2] in taken and not league_rows.last_seat(self._account):
            league_rows.put(player_row(self._account), last)
        league_rows.save()
        self._cohorts |= {seat.board_ids: seat.groups for seat in (own | new).values()}

    def _read_homes(self, rows: PartitionRows) -> dict[str, str]:
        played = boards_played_on(*rows.where, [self._account], rows.tx)[self._account]
        return homes_among(one for one in rows.boards(played) if one.state is not State.LIVE)

    def _save(self, page: dict[bytes, StoredEvent], rows: PlayerRows) -> None:
        leaderboard, own = self._leaderboard, rows.events(page)
        new = {match: event for match, event in page.items() if match not in own}
        lists = self._at_home({one.board_ids for one in new.values()}, rows.partition)
        for match, event in list(new.items()):
            groups = self._cohorts.get(listed := event.board_ids, event.groups)
            new[match] = event._replace(board_ids=lists.get(listed, listed), groups=groups)
        if leaderboard.rules.max_attempts:
            periods = {str(one.id): one.period for one in self._boards_of(new.values(), rows)}
            used = Counter(
                SEAT + periods[one.board_ids.partition(",")[0]].encode() for one in new.values()
            )
            for match, seat in rows.events(used).items():
                new[match] = seat._replace(points=seat.points + used[match])
        rows.save_events(new)

    def _boards_of(self, events: Collection[StoredEvent], rows: PlayerRows) -> list[Board]:
        return rows.partition.boards({id for one in events for id in board_ids_in(one.board_ids)})

    def _at_home(self, lists: set[str], rows: PartitionRows) -> dict[str, str]:
        """Each list of boards, with the account's regions. On live boards, `Homes` adds those."""
        if not self._leaderboard.has_homes:
            return {}
        ids = {id for listed in lists for id in board_ids_in(listed)}
        boards = {one.id: one for one in rows.boards(ids)}
        homes = self._homes | {one.period: "" for one in boards.values() if one.state is State.LIVE}
        slots = [(self._leaderboard.id, slot) for slot in homes.items() if slot[1]]
        found = rows.read_home(partial(catalog_rows.boards_in, slots=slots))
        home_in = dict.fromkeys(homes) | {board.period: board for board in found.values()}
        named = {listed: map(boards.__getitem__, board_ids_in(listed)) for listed in lists}
        return {
            listed: listed_boards(one.id for one in with_homes(some, home_in))
            for listed, some in named.items()
        }

    def _as_account(self, work: Callable[[PlayerRows], None]) -> Awaitable[None]:
        def checked(rows: PlayerRows) -> None:
            rows.partition.read_home(partial(_require_merged, self._guest, self._account))
            work(rows)

        return self._locked(self._account, checked)

    def _locked[T](self, player: bytes, work: Callable[[PlayerRows], T]) -> Awaitable[T]:
        return with_player(self._servers, self._leaderboard, player, work)


def _last_seat(rows: PlayerRows) -> LastSeat | None:
    return LeagueRows(rows.partition.tx, *rows.partition.where).last_seat(rows.player)
