"""The methods of AdminService that deal with players. The leader carries each to the boards."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from rankband import limits
from rankband.clock import set_time
from rankband.errors import FailedPrecondition, quoted
from rankband.ledger.catalog.feed import Catalog
from rankband.ledger.jobs import JobKind, PlayerJob
from rankband.ledger.players.flagged import events_to_review
from rankband.ledger.players.moderation import Ban
from rankband.model.events import ID_SEPARATOR
from rankband.model.refold import EventsPruned
from rankband.model.rules import Leaderboard, check_at_most, check_id
from rankband.v1 import admin_pb2 as pb
from shard_router.admin import AdminCalls
from shard_router.profiles import describe_event
from shard_router.read.page_tokens import (
    open_moment,
    open_token,
    page_size,
    seal_moment,
    seal_token,
)
from shard_router.router import Router

_DEFAULT_EVENTS = 100
_UNPRUNINGS = 2


class PlayerAdmin(AdminCalls):
    async def VoidScore(self, request: pb.VoidScoreRequest) -> pb.VoidScoreResponse:
        leaderboard = self._catalog.named(request.leaderboard)
        player, moderation = await self._account(request.player_id), self._ledger.moderation
        match = check_id("match_id", request.match_id.encode())
        void = partial(moderation.set_counting, leaderboard, player, match, request.restore)
        job = await with_all_events(self._router, leaderboard, player, void)
        return pb.VoidScoreResponse(revised_boards=await self._follow_up([job]))

    async def BanPlayer(self, request: pb.BanPlayerRequest) -> pb.BanPlayerResponse:
        scope = self._catalog.named(request.leaderboard) if request.leaderboard else None
        player, reason = await self._account(request.player_id), request.reason.encode()
        check_at_most("bytes in reason", len(reason), limits.REASON_BYTES)
        job = await self._ledger.moderation.set_ban(scope, player, reason, self._clock())
        return pb.BanPlayerResponse(revised_boards=await self._follow_up([job]))

    async def UnbanPlayer(self, request: pb.UnbanPlayerRequest) -> pb.UnbanPlayerResponse:
        catalog, player = self._catalog, await self._account(request.player_id)
        await catalog.refresh()
        scope = catalog.named(request.leaderboard) if request.leaderboard else None
        if scope and await self._ledger.moderation.is_banned(None, player):
            raise FailedPrecondition(
                f"{quoted(player)} is banned everywhere; unban them without a leaderboard"
            )
        among = [scope] if scope else list(catalog.leaderboards.values())
        for leaderboard in await self._ledger.moderation.leaderboards_of(player, among):
            check = partial(self._ledger.moderation.check_sums, leaderboard, player)
            await with_all_events(self._router, leaderboard, player, check)
        job = await self._ledger.moderation.set_ban(scope, player, None, self._clock())
        return pb.UnbanPlayerResponse(revised_boards=await self._follow_up([job]))

    async def MergePlayers(self, request: pb.MergePlayersRequest) -> pb.MergePlayersResponse:
        guest = check_id("from_player_id", request.from_player_id.encode())
        account = check_id("into_player_id", request.into_player_id.encode())
        jobs = await self._ledger.merging.begin(guest, account, self._clock())
        return pb.MergePlayersResponse(revised_boards=await self._follow_up(jobs))

    async def ErasePlayer(self, request: pb.ErasePlayerRequest) -> pb.ErasePlayerResponse:
        player, now = _player(request.player_id), self._clock()
        jobs = await self._ledger.moderation.begin_erasing(player, now)
        await self._follow_up(jobs, always_wait=True)
        await self._ledger.moderation.scrub()
        return pb.ErasePlayerResponse()

    async def ListBans(self, request: pb.ListBansRequest) -> pb.ListBansResponse:
        if request.player_id:
            own = await self._ledger.moderation.bans_of(_player(request.player_id))
            await self._router.following.refresh()
            return pb.ListBansResponse(bans=describe_bans(self._catalog, own))
        limit = page_size(request.limit, limits.LIST_ENTRIES)
        after = open_token(request.page_token, b"bans") if request.page_token else b""
        player, _, scope = after.partition(ID_SEPARATOR)
        bans = await self._ledger.moderation.bans((player, scope), limit + 1)
        await self._router.following.refresh()
        reply = pb.ListBansResponse(bans=describe_bans(self._catalog, bans[:limit]))
        if len(bans) > limit:
            reply.next_page_token = seal_token(ID_SEPARATOR.join(bans[limit - 1][:2]), b"bans")
        return reply

    async def ListFlagged(self, request: pb.ListFlaggedRequest) -> pb.ListFlaggedResponse:
        leaderboard = self._catalog.named(request.leaderboard)
        limit = page_size(request.limit, limits.LIST_ENTRIES, _DEFAULT_EVENTS)
        after, reply = open_moment(request.page_token, b"flagged"), pb.ListFlaggedResponse()
        page = await events_to_review(self._ledger.servers, leaderboard, after, limit + 1)
        for identity, stored in page[:limit]:
            player, _, match = identity.partition(ID_SEPARATOR)
            describe_event(reply.events.add(player_id=player.decode()).event, match, stored)
        if len(page) > limit:
            identity, last = page[limit - 1]
            reply.next_page_token = seal_moment(last.played_at, identity, b"flagged")
        return reply

    async def _account(self, player_id: str) -> bytes:
        player = _player(player_id)
        return (await self._ledger.merging.accounts_of([player])).get(player, player)

    async def _follow_up(self, job_ids: list[int], always_wait: bool = False) -> int:
        """Gives the number of boards revised. On return, every router shows the result."""
        results = await self._router.results_of(job_ids)
        await self._router.following.take_in_heads()
        if (revised := sum(int(one or 0) for one in results)) or always_wait:
            await self._router.following.let_others_hear()
        return revised


async def with_all_events[T](
    router: Router, leaderboard: Leaderboard, player: bytes, work: Callable[[], Awaitable[T]]
) -> T:
    """Has the leader put the player's pruned events back, if the work needs them."""
    for _ in range(_UNPRUNINGS):
        with suppress(EventsPruned):
            return await work()
        await router.run_jobs([0], JobKind.UNPRUNE, PlayerJob(player, leaderboard.id).encode())
    return await work()


def describe_bans(catalog: Catalog, bans: Iterable[Ban]) -> Iterator[pb.ListBansResponse.Ban]:
    """Without those on a leaderboard that has been deleted."""
    names = {one.incarnation: one.name for one in catalog.leaderboards.values()}
    for ban in bans:
        if not ban.scope or ban.scope in names:
            listed = pb.ListBansResponse.Ban(
                player_id=ban.player.decode(),
                leaderboard=names.get(ban.scope, ""),
                reason=ban.reason.decode(),
            )
            set_time(listed.banned_at, ban.made_at)
            yield listed


def _player(player_id: str) -> bytes:
    return check_id("player_id", player_id.encode())
