"""FindPlayers: the players on a board whose display names begin with some text."""

import asyncio
from itertools import batched

from rankband import limits
from rankband.errors import InvalidArgument
from rankband.ledger.players.profiles import ProfileStore
from rankband.model.groups import Group
from rankband.model.names import search_name
from rankband.model.rules import check_at_most
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.read.page_tokens import open_token, page_size, seal_token
from shard_router.read.reader import Reader

_TOKEN = b"names"
_OFFSET_BYTES = 4
_RANKS_AT_ONCE = 100


def check_search(field: str, text: str) -> bytes:
    check_at_most(f"bytes in {field}", len(text.encode()), limits.NAME_BYTES)
    if not (start := search_name(text)):
        raise InvalidArgument(f"{field} must have something visible to search for")
    return start


async def find_players(
    profiles: ProfileStore, reader: Reader, group: Group, request: pb.FindPlayersRequest
) -> pb.FindPlayersResponse:
    start, reply = check_search("name", request.name), pb.FindPlayersResponse()
    limit = page_size(request.limit, limits.FOUND_PLAYERS, limits.DEFAULT_PAGE_ENTRIES)
    # An offset, since a name or an id in it could be of someone who is not on this board.
    token = request.page_token
    offset = int.from_bytes(open_token(token, _TOKEN)[:_OFFSET_BYTES]) if token else 0
    if offset >= limits.SEARCHED_NAMES:
        raise InvalidArgument(f"over {limits.SEARCHED_NAMES:,} names begin so; give more of it")
    players = await reader.ask_in_turn(
        lambda _: profiles.named(start, offset, limits.NAMES_PER_SEARCH + 1)
    )
    tried = 0
    for some in batched(players[: limits.NAMES_PER_SEARCH], _RANKS_AT_ONCE, strict=False):
        for found in await asyncio.gather(*(reader.rank(player, group) for player in some)):
            if len(reply.results) == limit:
                break
            tried += 1
            if found.HasField("entry"):
                reply.results.add(board=found.board, entry=found.entry)
        if len(reply.results) == limit:
            break
    if tried < len(players):
        reply.next_page_token = seal_token((offset + tried).to_bytes(_OFFSET_BYTES), _TOKEN)
    return reply
