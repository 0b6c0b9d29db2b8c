"""Moves players' standings to the regions of their profiles, on the boards that are live.

A standing in a home region is a copy of the global one. The player's events are made to name the
new board, so that a correction or a rebuild finds them there.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import batched

from rankband.ledger.catalog import closing, rows
from rankband.ledger.database import Transaction
from rankband.ledger.players.partition_rows import (
    PLACES_PER_STEP,
    PartitionRows,
    Placed,
    Range,
    by_partition,
    scanning,
    with_lock,
)
from rankband.ledger.players.profiles import homes_of
from rankband.ledger.servers import Servers
from rankband.model.boards import Board, Slot, State
from rankband.model.events import ID_SEPARATOR, StoredEvent, identity_range
from rankband.model.periods import ALL_TIME
from rankband.model.refold import Place, board_ids_in, listed_boards
from rankband.model.rules import Leaderboard


class Homes:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers

    async def move(
        self, leaderboard: Leaderboard, former: Mapping[bytes, Collection[str]], as_of: int
    ) -> set[Board]:
        """Given the regions that each player may have left. Gives the boards that may have changed.

        A period whose grace was over at `as_of` stays as it is.
        """
        changed: set[Board] = set()

        def step(ranges: Sequence[Range], rows: PartitionRows) -> Sequence[Range]:
            events, left = rows.events_in(ranges)
            changed.update(_Move(self._servers, rows, former, as_of).of_events(events))
            return left

        def move_places(places: Collection[Place], rows: PartitionRows) -> None:
            changed.update(_Move(self._servers, rows, former, as_of).of_places(places))

        for partition, players in by_partition(leaderboard, former).items():
            locked = partial(with_lock, self._servers, leaderboard, partition)
            ranges: Sequence[Range] = list(map(identity_range, players))
            while ranges:
                ranges = await locked(partial(step, ranges))
            if leaderboard.may_be_pruned:
                # No event may be left to tell of an all-time standing.
                read = partial(_all_time_places, players)
                places = await scanning(self._servers, leaderboard, partition, read)
                for some in batched(places, PLACES_PER_STEP // 2, strict=False):
                    await locked(partial(move_places, some))
        return changed


def with_homes(boards: Iterable[Board], homes: Mapping[str, Board | None]) -> list[Board]:
    """An event's boards, given the regional one that it belongs on in some periods."""
    kept = [one for one in boards if not (one.region and one.period in homes)]
    return kept + [home for one in kept if (home := homes.get(one.period))]


def _all_time_places(players: list[bytes], partition: PartitionRows) -> list[Place]:
    slot = partition.leaderboard.id, (ALL_TIME, "")
    boards = partition.read_home(partial(rows.boards_in, slots=[slot]))
    return partition.places_of(players, boards.values())


class _Move:
    """One step, with the partition locked."""

    def __init__(
        self,
        servers: Servers,
        partition: PartitionRows,
        former: Mapping[bytes, Collection[str]],
        as_of: int,
    ) -> None:
        self._servers, self._rows, self._former, self._as_of = servers, partition, former, as_of
        # The caller's copy may lack a region that has just been added.
        self._leaderboard = partition.read_home(
            partial(rows.latest_of, leaderboard=partition.leaderboard)
        )
        self._homes: dict[bytes, str] = {}
        self._by_id: dict[int, Board] = {}
        self._open: set[str] = set()
        self._by_slot: dict[Slot, Board] = {}

    def of_events(self, events: list[tuple[bytes, StoredEvent]]) -> set[Board]:
        on = {(id.partition(ID_SEPARATOR)[0], one.board_ids, one.groups) for id, one in events}
        self._load({(player, id) for player, listed, _ in on for id in board_ids_in(listed)})
        grouping, lists = self._leaderboard.grouping, dict[tuple[bytes, str], str]()
        left: dict[Place, set[Board]] = defaultdict(set)
        for player, listed, groups in on:
            boards = [self._by_id[id] for id in board_ids_in(listed)]
            whole = [one for one in boards if one.period in self._open and not one.region]
            home = self._homes.get(player)
            homes = {one.period: self._by_slot[one.period, home] if home else None for one in whole}
            if set(new := with_homes(boards, homes)) != set(boards):
                lists[player, listed] = listed_boards(one.id for one in new)
            for board in whole:
                old = {one for one in boards if one.region and one.period == board.period}
                for member, _ in grouping.members_and_heads(player, groups):
                    left[board.id, member] |= old
        self._rows.save_events(
            {
                id: event._replace(board_ids=listed)
                for id, event in events
                if (listed := lists.get((id.partition(ID_SEPARATOR)[0], event.board_ids), ""))
            }
        )
        return self._copy(left)

    def of_places(self, places: Collection[Place]) -> set[Board]:
        player_of = self._leaderboard.grouping.player_of
        self._load({(player_of(member), board_id) for board_id, member in places})
        return self._copy({place: set() for place in places})

    def _load(self, played: set[tuple[bytes, int]]) -> None:
        """Given players, each with a board. It creates the boards that they will need."""
        leaderboard, calendar = self._leaderboard, self._leaderboard.calendar
        self._by_id = {one.id: one for one in self._rows.boards({id for _, id in played})}
        live = {one.period for one in self._by_id.values() if one.state is State.LIVE}
        periods = {name: calendar.named(name) for name in live}

        def read(tx: Transaction) -> set[Slot]:
            asked = [(leaderboard, period) for period in periods.values()]
            closed = closing.past_their_grace(tx, asked, self._as_of)
            self._open = live - {period.name for _, period in closed}
            self._homes = homes = homes_of(leaderboard, list({one for one, _ in played}), tx)
            pairs = {(one, self._by_id[id].period) for one, id in played}
            pairs = {pair for pair in pairs if pair[1] in self._open}
            needed = {(period, homes[one]) for one, period in pairs if one in homes}
            left = {(period, region) for one, period in pairs for region in self._former[one]}
            found = rows.boards_in(tx, ((leaderboard.id, slot) for slot in needed | left))
            self._by_slot = {board.slot: board for board in found.values()}
            return needed - self._by_slot.keys()

        if missing := self._rows.read_home(read):
            wanted = {(periods[name], region): State.LIVE for name, region in missing}
            create = partial(rows.open_boards, leaderboard=leaderboard, wanted=wanted)
            created = self._rows.tx.beside(self._servers.edit, create)
            self._by_slot |= {board.slot: board for board in created}

    def _copy(self, left: Mapping[Place, set[Board]]) -> set[Board]:
        """Given places on global boards, each with the regional ones that it is known to be on."""
        held, placed = self._rows.standings(left), list[Placed]()
        for (board_id, member), old in left.items():
            player = self._leaderboard.grouping.player_of(member)
            period, home = self._by_id[board_id].period, self._homes.get(player)
            former = (self._by_slot.get((period, one)) for one in self._former[player] if one)
            gone = {*old, *filter(None, former)}
            placed += (Placed(board, member, None) for board in gone if board.region != home)
            if home:
                placed.append(
                    Placed(self._by_slot[period, home], member, held.get((board_id, member)))
                )
        self._rows.put_standings(placed)
        return {one.board for one in placed}
