"""Corrects frozen boards. All the corrections that wait for a board share one revision of it."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from coordinator.generations import Generations
from coordinator.leader.board_runner import BoardRunner
from coordinator.leader.freezing import Freezer
from coordinator.leader.workers import Subject
from rankband.archive.read import Cache, FrozenBoard
from rankband.model.boards import Board, State
from rankband.model.changes import cursors_of
from rankband.model.groups import TOTALS
from rankband.model.ranking import Wanted
from rankband.model.stand_ins import stand_in_between

_POLL_SECONDS = 0.05
_CACHE_BYTES = 16 << 20


class Correction(NamedTuple):
    """By default, a player's rows are made what their events give."""

    player: bytes
    is_erasure: bool = False
    # An erased player's rows go to stand-ins made with this. Without it, they just go.
    token: str = ""
    # The last step of an erasure also takes their id out of the change batches and the nodes.
    is_last: bool = False


_Waiting = list[tuple[Sequence[Correction], asyncio.Future[bool]]]


class Corrections:
    def __init__(self, runner: BoardRunner) -> None:
        self._runner, self._workers = runner, runner.workers
        self._waiting: dict[int, _Waiting] = {}

    def make(self, board_id: int, corrections: Sequence[Correction]) -> asyncio.Future[bool]:
        """They show in the same revision. Gives whether they needed one."""
        done: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(board_id, []).append((corrections, done))
        name, work = self._runner.label("correcting", board_id), partial(self._make_all, board_id)
        self._workers.request(self._workers.corrections, Subject("board", board_id), name, work)
        return done

    async def _make_all(self, board_id: int) -> None:
        """It is the jobs that try again after a failure."""
        waiting = [one for one in self._waiting.pop(board_id, ()) if not one[1].done()]
        corrections, changed = [one for some, _ in waiting for one in some], set[bytes]()

        async def duty(generations: Generations) -> None:
            changed.update(await _Revision(generations, corrections).make())

        failure = None
        try:
            if corrections:
                await self._runner.run(board_id, duty)
        except Exception as error:
            failure = error
        for some, done in (one for one in waiting if not one[1].done()):
            if failure:
                done.set_exception(failure)
            else:
                done.set_result(any(one.player in changed for one in some))


class _Revision:
    def __init__(self, generations: Generations, corrections: Sequence[Correction]) -> None:
        self._generations, self._corrections = generations, corrections
        self._backends, self._leaderboard = generations.backends, generations.leaderboard
        self._ledger = generations.backends.ledger
        self._freezer = Freezer(self._backends, self._leaderboard, generations.board)
        self._erased = {one.player: one.token for one in corrections if one.is_erasure}
        self._refolded = {one.player for one in corrections} - self._erased.keys()

    async def make(self) -> Collection[bytes]:
        """Gives the players whose rows have changed."""
        leaderboard, freezer = self._leaderboard, self._freezer
        await freezer.finish(revisions_too=True)
        if gone := {one.player for one in self._corrections if one.is_last}:
            await self._clear_index(gone)
        if (board := freezer.board).state is State.LIVE:
            # It has been reopened since the jobs looked at it.
            for player in self._refolded:
                await self._ledger.moderation.refold(leaderboard, player, [board.id])
            return ()
        # Nothing can be added to a frozen board in this turn, so no lock is needed to read it.
        wanted = await self._ledger.restoring.refold_players(leaderboard, board, self._refolded)
        held, stand_ins = await asyncio.to_thread(self._read_archive, board)
        changed = {
            player
            for player, keys in held.items()
            if set(keys) != {one[0] + member for member, one in wanted.get(player, {}).items()}
        }
        if changed:
            width = leaderboard.key_format.prefix_bytes
            standings = {key[width:]: None for player in changed for key in held[player]} | {
                member: one for player in changed for member, one in wanted.get(player, {}).items()
            }
            await freezer.correct(
                partial(self._ledger.restoring.amend, leaderboard, standings, stand_ins)
            )
        if self._erased:
            await freezer.delete_earlier_revisions()
        return changed

    def _read_archive(self, board: Board) -> tuple[dict[bytes, list[bytes]], Mapping[bytes, bytes]]:
        """Each player's keys, and the stand-in for each key that gets one."""
        held: dict[bytes, list[bytes]] = {one.player: [] for one in self._corrections}
        if not board.archived:
            return held, {}
        leaderboard, grouping = self._leaderboard, self._leaderboard.grouping
        frozen = FrozenBoard(
            self._backends.archive, Cache(_CACHE_BYTES), leaderboard, board.archived
        )
        # In the directory's order, so that each of its row groups is read once.
        in_order = sorted(held, key=lambda one: (leaderboard.partition_of(one), one))
        members = [
            m for one in in_order for m in frozen.members_between(*grouping.member_range(one))
        ]
        for member, (key, _, _) in frozen.ranks(members).items():
            # A group may have a player's name.
            if not (leaderboard.has_totals and grouping.name_in(key) == TOTALS):
                held[grouping.player_of(member)].append(key)
        keys = sorted(
            (key, one) for one, token in self._erased.items() if token for key in held[one]
        )
        return held, {key: self._stand_in_for(frozen, player, key) for key, player in keys}

    def _stand_in_for(self, frozen: FrozenBoard, player: bytes, key: bytes) -> bytes:
        """The ids of players equal in score and time can decide ranks, and a league's moves."""
        leaderboard = self._leaderboard
        is_order_free = leaderboard.shares_ties and not leaderboard.league
        width = leaderboard.key_format.prefix_bytes
        # An event counts once on a leaderboard, so each board needs a stand-in of its own.
        token = f"{self._erased[player]}-{self._freezer.board.id}"
        near = () if is_order_free else frozen.board_slice(Wanted(key, 1, 2)).ranked_keys
        equals = (other[width:] for other, _, _ in near if other[:width] == key[:width])
        rivals = list(map(leaderboard.grouping.player_of, equals))
        before = max((one for one in rivals if one < player), default=None)
        after = min((one for one in rivals if one > player), default=None)
        return stand_in_between(before, after, token)

    async def _clear_index(self, players: Collection[bytes]) -> None:
        """A copy that misses the removal can then only be loaded afresh."""
        leaderboard, board, nodes = self._leaderboard, self._freezer.board, self._backends.nodes
        generations, through = self._generations, [b"\xff"] * leaderboard.partitions
        if board.is_indexed:
            through = cursors_of(await self._ledger.standings.version(leaderboard, board))
            await catch_up(generations)
        for partition in set(map(leaderboard.partition_of, players)):
            forget = self._ledger.moderation.forget_batches
            await forget(leaderboard, board, partition, through[partition])
        # Earlier generations still have the players, and the leader is about to drop them.
        while any(all(map(nodes.is_up, old.nodes)) for old in generations.layout().retired):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)


async def catch_up(generations: Generations) -> None:
    """A board that is not on the nodes yet will be loaded as it is."""
    if generations.layout().current:
        await generations.catch_up()
