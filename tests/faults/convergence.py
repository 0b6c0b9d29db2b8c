"""Once all is healed and writes have stopped, every answer must equal a sort."""

import asyncio
import re
from contextlib import suppress

import numpy as np

from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

from faults import accounts, league
from faults.checker import SLACK_SECONDS, Board
from faults.clients import PLAYERS, Failed, ranking_of, season_of
from faults.history import NEVER

_PATIENCE_SECONDS = 90
_FRESH_SECONDS = 10


async def converge(clients):
    """Gives how long it took until the service was whole."""
    site, history = clients.site, clients.history
    began, lacking = history.now(), "a write is not acknowledged"
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            await clients.resolve_doubts()
            await clients.league.resolve_doubts()
            await clients.accounts.resolve_doubts()
            while lacking := await _what_is_lacking(clients):
                await clients.payer.mend()
                await asyncio.sleep(0.25)
    except TimeoutError:
        history.complain(f"after {_PATIENCE_SECONDS} seconds of calm, {lacking}")
        return NEVER
    seconds = history.now() - began
    await asyncio.sleep(SLACK_SECONDS)
    for name in PLAYERS:
        listed = (await clients.ask(admin.ListBoardsRequest(leaderboard=name))).boards
        if set(history.events[name].season) - {season_of(board.ref) for board in listed}:
            history.complain(f"{name} has lost a board")
        for board in listed:
            for problem in (await clients.ask(admin.VerifyRequest(board=board.ref), 120)).problems:
                history.complain(f"Verify of {name}/{board.ref.period}: {problem}")
            try:
                await _compare_with_a_sort(clients, ranking_of(name, board.ref.period))
            except Failed as failure:
                history.complain(str(failure))
                return seconds
    await clients.league.check()
    await clients.accounts.check()
    await clients.payer.check()
    for role in site.roles:
        if role.crashes:
            history.complain(f"{role.name} ended by itself, with status {role.crashes}")
        log = role.child.log_file.read_text(errors="replace")
        # A log that cannot be written says so once it can.
        for last_line in set(
            re.findall(r"^Traceback.*\n(?: .*\n)+(?!OSError: .Errno 27)(.*)", log, re.M)
        ):
            history.complain(f"{role.name} logged an unexpected error: {last_line}")
    return seconds


async def _what_is_lacking(clients):
    for router in clients.channels:
        try:
            status = await clients.call(router, admin.GetStatusRequest())
        except Failed as failure:
            return f"{router} says: {failure}"
        if not status.ready or status.failing_work or status.running_work:
            return f"{router} is not ready, or {[*status.failing_work, *status.running_work]}"
        for board in status.boards:
            if not (board.shares and all(share.serving for share in board.shares)):
                return f"a share of {board.ref.leaderboard}/{board.ref.period} is not serving"
    live_boards = 0
    for name in *PLAYERS, league.NAME, accounts.NAME:
        listed = (await clients.ask(admin.ListBoardsRequest(leaderboard=name))).boards
        for board in listed:
            if board.HasField("ends_at") and board.state != admin.BOARD_STATE_FROZEN:
                return f"{name}/{board.ref.period} has ended, and is not frozen"
            live_boards += not board.HasField("ends_at")
    generations = set()
    for node in clients.site.nodes:
        async with node.client() as client:
            generations.update(key.split(b":")[1] for key in await client.keys())
    if len(generations) != live_boards:
        return f"the nodes hold {len(generations)} generations of {live_boards} boards"
    return ""


async def _compare_with_a_sort(clients, board):
    history = clients.history
    scores, _ = Board(history.events[board.leaderboard], season_of(board)).bounds(NEVER, NEVER)
    ranks = np.sort(-scores).searchsorted(-scores) + 1
    expected = sorted((f"p{n}", int(scores[n]), int(ranks[n])) for n in np.flatnonzero(scores))

    async def fresh(router, request):
        deadline = history.now() + _FRESH_SECONDS
        while history.now() < deadline:
            with suppress(Failed):
                if not (reply := await clients.call(router, request, 10)).board.stale:
                    return reply
            await asyncio.sleep(0.5)
        raise Failed(f"{router} still has no fresh answer for {board}")

    async def by_page(router):
        request, entries = pb.GetTopRequest(board=board, limit=1000), []
        while True:
            reply = await fresh(router, request)
            entries += reply.entries
            if not reply.next_page_token:
                return entries
            request.page_token = reply.next_page_token

    async def by_player(router):
        ids, entries = [f"p{one}" for one in range(len(scores))], []
        for first in range(0, len(ids), 5000):
            request = pb.GetRanksRequest(board=board, player_ids=ids[first : first + 5000])
            entries += (await fresh(router, request)).entries
        return entries

    for router in clients.channels:
        for read in (by_page, by_player):
            found = sorted((one.player_id, one.score, one.rank) for one in await read(router))
            if found != expected:
                history.complain(
                    f"in the end, {board.leaderboard}/{board.period} {read.__name__} through"
                    f" {router} differs from a sort: {sorted({*found} ^ {*expected})[:2]}"
                )
