"""SubmitScore and SubmitScores: from checked events to replies."""

from contextlib import suppress

from rankband import limits
from rankband.errors import RankbandError, code_of
from rankband.model.boards import Slot
from rankband.model.events import ID_SEPARATOR
from rankband.model.recording import Recorded
from rankband.model.rules import Leaderboard, check_at_most
from rankband.tasks import together
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.router import Router
from shard_router.write.forwarding import Ranks
from shard_router.write.resubmit import placed, resubmit
from shard_router.write.validate import Validator

# Results that need a frozen board's archive, with their players and groups, by board.
_InArchives = dict[Slot, list[tuple[bytes, bytes, pb.BoardResult]]]


class Submitting:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._validator = Validator(router.backends.clock)

    async def one(self, request: pb.SubmitScoreRequest) -> pb.SubmitScoreResponse:
        leaderboard = self._router.catalog.named(request.leaderboard)
        events, failures = self._validator.receive(leaderboard, (request.event,))
        if failures:
            raise failures[0]
        if leaderboard.regions:
            events = await placed(self._router, leaderboard, events)
        outcomes, ranks = await self._router.writer(leaderboard).submit(events, True)
        if isinstance(outcomes[0], RankbandError):
            await resubmit(self._router, leaderboard, events, (outcomes, ranks), True)
        if isinstance(outcome := outcomes[0], RankbandError):
            raise outcome
        reply, in_archives = pb.SubmitScoreResponse(), _InArchives()
        _fill_result(reply, leaderboard, events[0].player, outcome, ranks, in_archives)
        if in_archives:
            await self._fill_from_archives(leaderboard, in_archives)
        return reply

    async def many(self, request: pb.SubmitScoresRequest) -> pb.SubmitScoresResponse:
        count, wants_results = len(request.events), request.return_results
        check_at_most("events", count, limits.BATCH_EVENTS)
        leaderboard = self._router.catalog.named(request.leaderboard)
        events, failures = self._validator.receive(leaderboard, request.events, request.backfill)
        indexes = [index for index in range(count) if index not in failures]
        if leaderboard.regions:
            events = await placed(self._router, leaderboard, events)
        outcomes, ranks = await self._router.writer(leaderboard).submit(events, wants_results)
        await resubmit(self._router, leaderboard, events, (outcomes, ranks), wants_results)

        reply, in_archives = pb.SubmitScoresResponse(), _InArchives()
        results = [reply.results.add() for _ in range(count if wants_results else 0)]
        duplicates = 0
        for index, event, outcome in zip(indexes, events, outcomes, strict=True):
            if isinstance(outcome, RankbandError):
                failures[index] = outcome
                continue
            if outcome[0]:
                duplicates += 1
            elif outcome[1].too_late:
                reply.too_late_indexes.append(index)
            if outcome[5]:
                reply.uncounted_indexes.append(index)
            if wants_results:
                _fill_result(results[index], leaderboard, event.player, outcome, ranks, in_archives)
        await self._fill_from_archives(leaderboard, in_archives)
        reply.duplicates = duplicates
        reply.accepted = count - duplicates - len(failures)
        for index, failure in sorted(failures.items()):
            reply.failures.add(index=index, code=code_of(failure), message=str(failure))
        return reply

    async def _fill_from_archives(self, leaderboard: Leaderboard, in_archives: _InArchives) -> None:
        for (name, region), results in in_archives.items():
            period = leaderboard.calendar.named(name)
            # The events are safe, so an archive that cannot be read only leaves their ranks at 0.
            with suppress(RankbandError):
                reader = await self._router.find_reader((leaderboard, period, region))
                named = leaderboard.grouping.named
                reads = (reader.rank(player, named(group)) for player, group, _ in results)
                for (_, _, result), found in zip(results, await together(reads), strict=True):
                    result.score, result.rank = found.entry.score, found.entry.rank


def _fill_result(
    reply: pb.SubmitScoreResponse,
    leaderboard: Leaderboard,
    player: bytes,
    recorded: Recorded,
    ranks: Ranks,
    in_archives: _InArchives,
) -> None:
    reply.duplicate, counted, prefixes, groups, _, reply.uncounted = recorded
    remaining, member = iter(prefixes), leaderboard.grouping.member
    for period, region, board_id in counted.slots:
        for group in groups.split(ID_SEPARATOR):
            result = reply.results.add()
            ref = result.board
            ref.leaderboard, ref.period = leaderboard.name, period
            if region:
                ref.region = region
            if group:
                ref.group = group.decode()
            if board_id is None:
                result.too_late = True
            elif prefix := next(remaining):
                result.score = leaderboard.key_format.decode(prefix)[0]
                if by_key := ranks.get(board_id):
                    result.rank = by_key.get(prefix + member(player, group), 0)
            elif prefix is None:
                in_archives.setdefault((period, region), []).append((player, group, result))
