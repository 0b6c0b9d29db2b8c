"""ListNotices and GetResults: what a payer of prizes reads.

Both ask the ledger, not this router's catalog, so a notice's results are there at any router.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import batched

from rankband import limits
from rankband.archive.read import Cache, FrozenBoard
from rankband.errors import Aborted, DataLoss, FailedPrecondition, InvalidArgument, NotFound
from rankband.model.boards import Archived, Board, State
from rankband.model.groups import NO_GROUP, Group
from rankband.model.periods import KINDS
from rankband.model.ranking import Run
from rankband.model.rules import Leaderboard
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.read.groups import group_in
from shard_router.read.page_tokens import (
    damaged_token,
    open_token,
    page_size,
    read_token,
    seal_token,
    token_head,
)
from shard_router.read.replies import ReplyBuilder
from shard_router.router import Asked, Router

_DEFAULT_NOTICES = 100
_NUMBER_BYTES = 8
_TOKEN = b"results"
# For the footers and row groups that are being paged through. The router's own is left to others.
_CACHE_BYTES = 64 << 20
# A write takes dozens of turns of the event loop, and must not wait for many rows in each.
_ROWS_PER_STEP, _PAUSE_SECONDS = 1_000, 0.002


async def list_notices(router: Router, request: pb.ListNoticesRequest) -> pb.ListNoticesResponse:
    leaderboard = router.catalog.named(request.leaderboard) if request.leaderboard else None
    limit = page_size(request.limit, limits.LIST_ENTRIES, _DEFAULT_NOTICES)
    # With another filter, a cursor would skip notices.
    kind, after = b"notices/" + request.leaderboard.encode(), 0
    if request.cursor:
        try:
            after = int.from_bytes(open_token(request.cursor, kind)[:_NUMBER_BYTES], signed=True)
        except InvalidArgument:
            raise InvalidArgument("cursor is damaged, or is of another leaderboard") from None
    notices = await router.backends.ledger.notices.after(after, limit, leaderboard)
    last = notices[-1].number if notices else after
    return pb.ListNoticesResponse(
        notices=[one.described() for one in notices],
        cursor=seal_token(last.to_bytes(_NUMBER_BYTES, signed=True), kind),
    )


class Results:
    def __init__(self, router: Router) -> None:
        self._router, self._backends = router, router.backends
        self._cache, self._encoding_turn = Cache(_CACHE_BYTES), asyncio.Lock()
        router.on_forgetting.append(self._forget)

    async def page(self, request: pb.GetResultsRequest) -> pb.GetResultsResponse:
        leaderboard = self._router.catalog.named((ref := request.board).leaderboard)
        group = group_in(leaderboard, ref) if ref.group or ref.group_totals else NO_GROUP
        limit = page_size(request.limit, limits.RESULT_ROWS, limits.PAGE_ENTRIES)
        asked, revision, skipped = self._resume(leaderboard, group, request)
        read = partial(self._read, leaderboard, group.tag, skipped, limit)
        revision, (runs, total) = await self._from_revision(asked, revision, read)
        reply = await self._encode(replies := ReplyBuilder(*asked, True, revision), runs)
        replies.describe(reply.board, group, total)
        if (done := skipped + len(reply.rows)) < total:
            head = token_head(leaderboard, (asked[1].name, asked[2]), revision, True)
            place = done.to_bytes(_NUMBER_BYTES) + group.tag
            reply.next_page_token = seal_token(head + place, _TOKEN)
        return reply

    def _resume(
        self, leaderboard: Leaderboard, group: Group, request: pb.GetResultsRequest
    ) -> tuple[Asked, int | None, int]:
        """The board, the revision if one is pinned, and the number of rows already read."""
        ref, revision = request.board, request.revision if request.HasField("revision") else None
        if not request.page_token:
            return self._router.resolve(leaderboard, ref), revision, 0
        period, region, pinned, _, place = read_token(leaderboard, request.page_token, _TOKEN)
        if len(place) < _NUMBER_BYTES:
            raise damaged_token()
        is_of_board = ref.period in ("", period, *KINDS) and ref.region in ("", region)
        if not (is_of_board and revision in (None, pinned) and place[_NUMBER_BYTES:] == group.tag):
            raise InvalidArgument("page_token is of another board, group or revision")
        asked = self._router.resolve(leaderboard, pb.BoardRef(period=period, region=region))
        return asked, pinned, int.from_bytes(place[:_NUMBER_BYTES])

    async def _from_revision[T](
        self, asked: Asked, revision: int | None, read: Callable[[Archived | None], T]
    ) -> tuple[int, T]:
        board, name = await self._frozen_board(asked), asked[1].name
        revision = board.revision if revision is None else revision
        if revision == board.revision:
            try:
                return revision, await asyncio.to_thread(read, board.archived)
            except DataLoss:
                # An erasure or a rebuild may have replaced its files just now.
                if (await self._frozen_board(asked)).archived == board.archived:
                    raise
                return await self._from_revision(asked, revision, read)
        if revision > board.revision:
            raise NotFound(f"{name} has no revision {revision}; its latest is {board.revision}")
        for archived in await self._backends.ledger.boards.earlier_revision(board, revision):
            # Backups leave earlier revisions out, and nothing can write one again.
            with suppress(DataLoss):
                return revision, await asyncio.to_thread(read, archived)
        raise Aborted(
            f"revision {revision} of {name} is no longer kept; read revision {board.revision}"
        )

    async def _frozen_board(self, asked: Asked) -> Board:
        leaderboard, period, _ = asked
        [board] = await self._backends.ledger.boards.look_up([asked], self._backends.clock())
        if board is True:
            return Board(0, leaderboard.id, period.kind, period.name, State.FROZEN)
        if board is False or board.is_indexed:
            raise FailedPrecondition(f"{period.name} is not frozen yet; a notice tells when it is")
        return board

    def _read(
        self, leaderboard: Leaderboard, tag: bytes, skip: int, limit: int, archived: Archived | None
    ) -> tuple[list[Run], int]:
        if archived is None:
            return [], 0
        board = FrozenBoard(self._backends.archive, self._cache, leaderboard, archived)
        return board.runs(tag, skip, limit)

    async def _encode(self, replies: ReplyBuilder, runs: list[Run]) -> pb.GetResultsResponse:
        leaderboard, reply = replies.leaderboard, pb.GetResultsResponse()
        width, player_of = leaderboard.key_format.prefix_bytes, leaderboard.grouping.player_of
        # Past the cache of names, which a whole board would flush.
        names = await self._backends.ledger.profiles.get(
            [player_of(key[width:]) for ranked_keys, _ in runs for key, _, _ in ranked_keys]
        )
        async with self._encoding_turn:
            unpaused = _ROWS_PER_STEP
            for ranked_keys, size in runs:
                for some in batched(ranked_keys, _ROWS_PER_STEP, strict=False):
                    if unpaused >= _ROWS_PER_STEP:
                        unpaused = await asyncio.sleep(_PAUSE_SECONDS, 0)
                    replies.add_results(reply, some, size, names)
                    unpaused += len(some)
        return reply

    def _forget(self) -> None:
        self._cache = Cache(_CACHE_BYTES)
