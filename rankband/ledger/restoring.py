"""Puts a frozen board's standings back into the ledger, and works them out from its events."""

import json
from collections import deque
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Mapping,
    Sequence,
)
from functools import partial
from itertools import batched, chain

from rankband.ledger.database import Row, Transaction, flatten
from rankband.ledger.event_files import END, EventFile, Events, PartitionFiles
from rankband.ledger.players import blocklist
from rankband.ledger.players.partition_rows import (
    PLACES_PER_STEP,
    PartitionRows,
    Placed,
    Range,
    by_partition,
    scanning,
    with_lock,
)
from rankband.ledger.servers import Servers
from rankband.model.boards import Board
from rankband.model.changes import START
from rankband.model.events import ID_SEPARATOR, PRUNED, SEAT, StoredEvent, identity_range
from rankband.model.fold import Standing, fold_for
from rankband.model.refold import EventsPruned
from rankband.model.rules import Leaderboard
from rankband.model.totals import changed_totals

_EVENTS_PER_READ = 20_000
_SEPARATOR = b"\xfe"
_STAND_IN_MATCH = b"erased"

ReadFile = Callable[[EventFile], Awaitable[Events]]
# Standings by player and member.
_ByPlayer = dict[bytes, dict[bytes, Standing]]
# Each event's identity; its points, subscore and time; and its groups.
_Counted = Iterable[tuple[bytes, Sequence[int], bytes]]


class Restoring:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers

    async def put_back(
        self, leaderboard: Leaderboard, board: Board, standings: dict[bytes, Standing]
    ) -> None:
        """Each player once, on a board that has been purged and that no commit writes to."""
        shares = leaderboard.by_partition(standings)

        def write(partitions: set[int], tx: Transaction) -> None:
            for partition in partitions:
                flat = flatten((one, standings[one]) for one in sorted(shares[partition]))
                tx.bulk("save_standings", flat, 4, board.id, partition)
                tx.append("save_head", board.id, partition, START, len(shares[partition]))

        for server, partitions in leaderboard.partitions_by_server.items():
            await self._servers[server].write(partial(write, shares.keys() & partitions))

    async def amend(
        self,
        leaderboard: Leaderboard,
        standings: Mapping[bytes, Standing | None],
        stand_ins: Mapping[bytes, bytes],
        board: Board,
    ) -> None:
        """Changes some members' standings that have been put back, and gives keys to stand-ins.

        A stand-in gets an event, which keeps its row through a rebuild.
        """
        grouping, key_format = leaderboard.grouping, leaderboard.key_format
        events: dict[bytes, tuple[bytes, StoredEvent]] = {}
        wanted = dict(standings)
        for key, stand_in in stand_ins.items():
            name, is_scored = grouping.name_in(key), not key_format.is_unscored(key)
            match = b" ".join(filter(None, (_STAND_IN_MATCH, name))) if is_scored else b""
            event = StoredEvent(*key_format.decode(key), str(board.id), groups=name)
            member = grouping.member(stand_in, name)
            events[member] = stand_in + ID_SEPARATOR + (match or SEAT), event
            wanted[member] = key[: key_format.prefix_bytes], match, is_scored

        def write(members: Sequence[bytes], rows: PartitionRows) -> None:
            rows.save_events(dict(events[one] for one in members if one in events))
            rows.put_standings([Placed(board, one, wanted[one]) for one in members])

        for partition, members in leaderboard.by_partition(wanted).items():
            for some in batched(members, PLACES_PER_STEP, strict=False):
                await with_lock(self._servers, leaderboard, partition, partial(write, some))

    async def refold_players(
        self, leaderboard: Leaderboard, board: Board, players: Collection[bytes]
    ) -> _ByPlayer:
        """What some players' events give on a frozen board."""
        by_player: _ByPlayer = {}
        if players:
            await self._servers.flush(leaderboard)
        for partition, some in by_partition(leaderboard, players).items():
            ranges: Sequence[Range] = list(map(identity_range, some))
            while ranges:
                read = partial(PartitionRows.events_in, ranges=ranges, on_board=board.id)
                events, ranges = await scanning(self._servers, leaderboard, partition, read)
                if any(event.state == PRUNED for _, event in events):
                    raise EventsPruned
                _fold_into(by_player, leaderboard, _counted_on(board, events))
        return await self._shown(leaderboard, by_player)

    async def refold(
        self, leaderboard: Leaderboard, board: Board, read_file: ReadFile
    ) -> AsyncIterator[dict[bytes, Standing]]:
        """Reads all the leaderboard's events. None may be pruned or put back meanwhile."""
        await self._servers.flush(leaderboard)
        totals: dict[bytes, Standing] = {}
        for partition in range(leaderboard.partitions):
            async for by_player in self._refold_partition(leaderboard, board, partition, read_file):
                by_player = await self._shown(leaderboard, by_player)
                if standings := dict(chain.from_iterable(map(dict.items, by_player.values()))):
                    joined = ((member, None, one) for member, one in standings.items())
                    changed = changed_totals(leaderboard, totals, joined)
                    totals |= {member: total for member, total in changed.items() if total}
                    yield standings
        for some in batched(totals.items(), _EVENTS_PER_READ, strict=False):
            yield dict(some)

    async def _refold_partition(
        self, leaderboard: Leaderboard, board: Board, partition: int, read_file: ReadFile
    ) -> AsyncIterator[_ByPlayer]:
        """The ledger and the files are read side by side in order, so memory stays bounded."""
        read = self._servers.of(leaderboard, partition).scan
        found = await PartitionFiles(self._servers, leaderboard, partition).in_period(board.period)
        files, after = deque(one for one in found if not one.is_empty), b""
        by_player: _ByPlayer = {}
        while after != END or files:
            if files and files[0].first_identity <= after:
                events = _counted_on(board, await read_file(files.popleft()))
            else:
                values = leaderboard.id, partition, after, f",{board.id},", _EVENTS_PER_READ
                after, events = await read(partial(_events, values))
            _fold_into(by_player, leaderboard, events)
            # The events of this player, and of those after, may go on.
            reached = min(after, files[0].first_identity) if files else after
            unfinished = reached.partition(ID_SEPARATOR)[0] + ID_SEPARATOR if reached else b""
            whole = [one for one in by_player if one + ID_SEPARATOR < unfinished]
            yield {player: by_player.pop(player) for player in whole}

    async def _shown(self, leaderboard: Leaderboard, by_player: _ByPlayer) -> _ByPlayer:
        find = partial(blocklist.hidden_among, leaderboard.incarnation, by_player)
        for player in await self._servers.home.scan(find) if by_player else ():
            del by_player[player]
        return by_player


def _fold_into(by_player: _ByPlayer, leaderboard: Leaderboard, events: _Counted) -> None:
    fold, members_of = fold_for(leaderboard, True), leaderboard.grouping.members_and_heads
    for identity, (points, subscore, at), groups in events:
        player, _, match = identity.partition(ID_SEPARATOR)
        own = by_player.setdefault(player, {})
        for member, head in members_of(player, groups):
            own[member] = fold(own.get(member), points, subscore, at, match, head)


def _counted_on(board: Board, events: Events) -> _Counted:
    listed = f",{board.id},"
    return (
        (identity, event[:3], event.groups)
        for identity, event in events
        if event.counts and listed in f",{event.board_ids},"
    )


def _events(values: Row, tx: Transaction) -> tuple[bytes, _Counted]:
    """With the last identity read."""
    [(last, identities, numbers, groups)] = tx.rows("events_after", *values)
    if not identities:
        return last or END, ()
    columns = identities.split(_SEPARATOR), json.loads(numbers), groups.split(_SEPARATOR)[:-1]
    return last, zip(*columns, strict=True)
