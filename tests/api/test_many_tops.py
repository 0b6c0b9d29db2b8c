"""However many lengths of top are read or watched, they take a bounded amount of memory."""

from contextlib import suppress

import grpc

from rankband import limits

from support.harness import eventually, refused
from support.marks import long_on_a_cluster


@long_on_a_cluster
async def test_cached_tops_of_all_boards_share_one_size(either_site, monkeypatch):
    cache = either_site.router._shared.tops
    cache.clear()
    monkeypatch.setattr(cache, "_Cache__maxsize", 10_000)
    boards = [await (await either_site.api.create()).fill(40) for _ in range(3)]
    for board in boards:
        for length in range(30, 41):
            assert len((await board.top(limit=length)).entries) == length
    readers = [r for some in either_site.router._live_readers.values() for r in some.values()]
    assert 0 < sum(len(top.encoded) for one in readers for top in one._tops.values()) <= 10_000


@long_on_a_cluster
async def test_strangers_watch_only_so_many_entries(api, monkeypatch):
    monkeypatch.setattr(limits, "KEYLESS_WATCHED_ENTRIES", 100)
    board, stranger = await (await api.create(public=True)).fill(1), api.with_key(None)
    watches = [stranger.WatchTop(board=board.ref, limit=60) for _ in range(2)]
    for watch in watches:
        assert (await watch.read()).entries
    with refused("RESOURCE_EXHAUSTED"):
        await stranger.WatchTop(board=board.ref, limit=41).read()
    watches.append(api.WatchTop(board=board.ref, limit=1_000))
    assert (await watches[-1].read()).entries
    for watch in watches:
        watch.cancel()

    async def has_room_again():
        with suppress(grpc.aio.AioRpcError):
            await (watch := stranger.WatchTop(board=board.ref, limit=100)).read()
            return watch.cancel()

    await eventually(has_room_again)
