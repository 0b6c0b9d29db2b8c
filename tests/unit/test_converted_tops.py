"""Anyone can fill the cache of tops as JSON, by asking for groups or periods that are empty."""

import tracemalloc

from rankband.v1 import leaderboard_pb2 as pb
from shard_router.http.app import _Converted


def test_small_tops_take_no_more_memory_than_the_cache_has():
    def convert(group):
        top = pb.GetTopResponse(board={"ref": {"leaderboard": "clans", "group": group}})
        return cache[top.DESCRIPTOR, top.SerializeToString()]

    cache = _Converted(1 << 20)
    convert("first")
    tracemalloc.start()
    try:
        for number in range(4_000):
            convert(str(number))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert cache.maxsize / 2 < held < cache.maxsize
