"""Replies whose parts come from nodes at different versions."""

import asyncio
import copy
import itertools
import random
from collections import Counter

import pytest

from rankband.index.apply import send_batches
from rankband.index.directory import find_ranks, find_windows
from rankband.index.query import Query
from rankband.index.ranks import ranks_of
from rankband.index.recent_keys import RecentKeys
from rankband.index.slices import read_slices
from rankband.index.versions import Versions
from rankband.model.changes import START, Batch, cursors_of, next_cursor
from rankband.model.ranking import BoardSlice, Wanted, around
from shard_router import feed_follower

from faults.checker import contradictions
from faults.history import Sighting, ends_of, said_by
from faults.proxy import Proxy
from support.clusters import cluster
from support.harness import event, eventually, refused, running
from support.marks import long_unless

PLAYERS = 60
# Each gives those who move, out of all keys from best to worst, and the scores that they may get.
MOVES = {
    "some move anywhere": lambda keys, rng: (rng.sample(keys, 12), range(PLAYERS)),
    "some leap to the top": lambda keys, rng: (rng.sample(keys, 25), range(100, 200)),
    "some fall to the bottom": lambda keys, rng: (rng.sample(keys, 25), range(-100, 0)),
    "the first bands empty": lambda keys, _: (keys[:22], range(30)),
    "two middle bands empty": lambda keys, _: (keys[18:42], range(100, 200)),
    "the last bands empty": lambda keys, _: (keys[-22:], range(30, PLAYERS)),
    "some leave": lambda keys, rng: (rng.sample(keys, 25), ()),
}


@pytest.fixture(scope="module")
async def site(tmp_path_factory):
    async with running(tmp_path_factory.mktemp("data")) as site:
        yield site


def new_query(site, board, batches=()):
    """It knows `batches`, which the ledger never had."""
    (leaderboard, inner), table = site.inside(board), site.table(board)
    versions = Versions(site.ledger.standings, leaderboard, inner, {}, site.router._tasks)
    for batch in batches:
        versions.remember(batch)
    floor, sources = (
        START * leaderboard.partitions,
        dict(enumerate(name for (name,) in table.shards)),
    )
    return Query(site.backends.nodes, leaderboard, table, floor, sources, versions, in_groups=True)


def numbered(keys, tie_bytes):
    keys, ranks = sorted(keys), {}
    return [(k, ranks.setdefault(k[: tie_bytes or None], n), n) for n, k in enumerate(keys, 1)]


def slice_of(ranked_keys, wanted):
    at = wanted.anchor
    at = at if isinstance(at, int) else sum(key < at for key, _, _ in ranked_keys)
    start, stop = wanted.bounds(at, len(ranked_keys))
    return BoardSlice.of(ranked_keys[start:stop], start, stop, len(ranked_keys))


@pytest.mark.parametrize("ahead", [[0], [1], [2], [0, 1], [0, 2], [1, 2]], ids=str)
@long_unless(lambda ahead: ahead in ([1], [0, 2]))
async def test_no_page_is_empty_or_skips_a_player_who_stood_still(site, ahead):
    for name, move in MOVES.items():
        board, rng = await (await site.api.create()).fill(PLAYERS), random.Random(f"{name}{ahead}")
        await board.rebalance(6)
        await check_pages(site, board, move, rng, ahead)


async def check_pages(site, board, move, rng, ahead):
    (leaderboard, inner), table, nodes = site.inside(board), site.table(board), site.backends.nodes

    batches = []

    async def read(*wanted):
        return await read_slices(new_query(site, board, batches), wanted)

    keys = [key for key, _, _ in (await read(Wanted(0, 0, PLAYERS)))[0].ranked_keys]
    moving, scores = move(keys, rng)
    still, encode = [key for key in keys if key not in moving], leaderboard.key_format.encode
    moved = [encode(rng.choice(scores), 0, 0) + key[16:] for key in moving if scores]
    head = await site.ledger.standings.version(leaderboard, inner)
    batches.append(Batch(0, head, next_cursor(head), moving, moved))
    sorts = numbered(keys, 8), numbered(still + moved, 8)
    await send_batches(nodes, table, batches, [table.shards[n][0] for n in ahead]).each()

    for size in (1, 3, 14, 40):
        pages = [Wanted(anchor, 0, size) for anchor in (*range(PLAYERS + 2), *keys)]
        pages += [one for key in keys for one in (Wanted(key, size, 0), around(key, size, 0))]
        for wanted, board_slice in zip(pages, await read(*pages), strict=True):
            assert board_slice in [slice_of(ranked_keys, wanted) for ranked_keys in sorts], wanted
            listed, anchor = [key for key, _, _ in board_slice.ranked_keys], wanted.anchor
            assert len({key[16:] for key in listed}) == len(listed) <= wanted.before + wanted.after
            if listed:
                first = listed[0] if board_slice.more_before else b""
                last = listed[-1] if board_slice.more_after else b"\xff"
                assert {key for key in still if first <= key <= last} <= set(listed), wanted
            if isinstance(anchor, int):
                assert listed or anchor >= board_slice.total, wanted
                assert anchor or not board_slice.more_before
                # By either version, it starts where it was asked to, give or take the movers.
                assert not listed or abs(board_slice.ranked_keys[0][2] - 1 - anchor) <= len(
                    moving
                ), wanted
            elif not wanted.slide:
                ahead_of_it = [key for key in still if (key >= anchor) == bool(wanted.after)]
                assert len(listed) >= min(size, len(ahead_of_it)), wanted
                nearest = ahead_of_it[:1] if wanted.after else ahead_of_it[-1:]
                passed = [one for one in nearest if not listed[0] <= one <= listed[-1]]
                assert all((one > listed[-1]) == bool(wanted.after) for one in passed), wanted
            else:
                assert anchor in listed or anchor in moving, wanted


@pytest.mark.parametrize("seed", range(24))
@long_unless(lambda seed: seed < 4)
async def test_a_group_is_read_at_one_version_wherever_edges_cut_it(site, seed):
    rng = random.Random(seed)
    board = await site.api.create(grouping="GROUPING_ONLY", ties=1 + seed % 2)
    sizes = {"a": 30, "b": 1, "c": 14, "d": 3, "e": 2, "nobody yet": 0}
    await board.submit_all(
        [
            event(f"p{n}", rng.randrange(5), at=rng.randrange(9), groups=[name])
            for name, size in sizes.items()
            for n in range(size)
        ]
    )
    await board.rebalance(rng.choice((3, 7, 12)))
    (leaderboard, inner), table = site.inside(board), site.table(board)
    grouping, key_format = leaderboard.grouping, leaderboard.key_format
    tags = [grouping.tag_of(name.encode()) for name in sizes]
    slices = await read_slices(new_query(site, board), [Wanted(0, 0, 99, tag=tag) for tag in tags])
    keys = [key for one in slices for key, _, _ in one.ranked_keys]

    def any_key(player, name):
        fields = key_format.encode(rng.randrange(-2, 7), 0, rng.randrange(9))
        return grouping.tag_of(name) + b"\0" + fields + grouping.member(player, name)

    removed = rng.sample(keys, rng.choice((3, 20, 45)))
    added = [
        any_key(grouping.player_of(key[32:]), grouping.name_in(key))
        for key in removed[: rng.randrange(len(removed))]
    ]
    added += [any_key(b"new%d" % n, rng.choice(list(sizes)).encode()) for n in range(12)]
    head = await site.ledger.standings.version(leaderboard, inner)
    batch = Batch(0, head, next_cursor(head), removed, added)
    ahead = rng.sample(table.replicas, rng.choice((1, 2)))
    await send_batches(site.backends.nodes, table, [batch], ahead).each()

    tie_bytes = key_format.tie_bytes * leaderboard.shares_ties
    for tag in tags:
        sorts = [
            numbered([key for key in version if key.startswith(tag)], tie_bytes)
            for version in (keys, {*keys, *added} - ({*removed} - {*added}))
        ]
        own = sorted({key for ranked_keys in sorts for key, _, _ in ranked_keys})
        for size, is_pinned in itertools.product((1, 5, 40), (False, True)):
            pages = [Wanted(at, 0, size, tag=tag) for at in (*range(len(own) + 1), *own)]
            pages += [Wanted(key, size, 0, tag=tag) for key in own]
            pages += [around(key, size, len(tag)) for key in own]
            query = new_query(site, board, [batch])
            if is_pinned:
                query.pin()
                # On any node, so that the others' answers are corrected.
                await query.ask("total", {rng.choice(table.replicas): []})
            found = await read_slices(query, pages)
            possible = [[slice_of(ranked_keys, one) for one in pages] for ranked_keys in sorts]
            assert all(one in column for one, *column in zip(found, *possible, strict=True))
            assert found in possible or not is_pinned
            if is_pinned and own:
                held, _ = await ranks_of(query, own)
                assert (sorted(held), query.sizes[tag]) in [(one, len(one)) for one in sorts]


@pytest.mark.parametrize("ties", ["TIES_SHARED", "TIES_EARLIEST"])
@pytest.mark.parametrize("seed", range(4))
@long_unless(lambda seed: seed == 0)
async def test_nodes_that_move_on_between_the_steps_of_a_read(site, monkeypatch, ties, seed):
    board, rng = await site.api.create(partitions=2, ties=ties), random.Random(seed)
    await board.submit_all([event(f"p{n}", n // 5, at=rng.randrange(9)) for n in range(PLAYERS)])
    await board.rebalance(7)
    (leaderboard, inner), table, query = (
        site.inside(board),
        site.table(board),
        new_query(site, board),
    )
    [everyone] = await read_slices(query, [Wanted(0, 0, PLAYERS)])
    players = [f"p{n}".encode() for n in range(PLAYERS + 10)]
    cursors = cursors_of(await site.ledger.standings.version(leaderboard, inner))
    # By partition: its batches, and its players' keys after each number of them.
    batches, states = [[], []], [[{}], [{}]]
    for key, _, _ in everyone.ranked_keys:
        states[leaderboard.partition_of(key[16:])][0][key[16:]] = key
    applied, seen, replies = {name: [0, 0] for name in table.nodes}, set(), Query._replies

    def commit(partition):
        keys = dict(states[partition][-1])
        own = [one for one in players if leaderboard.partition_of(one) == partition]
        moving = rng.sample(own, rng.choice((1, 3, 20)))
        removed = [keys.pop(one) for one in moving if one in keys]
        if rng.random() < 0.85:
            scores = rng.choice((range(12), range(3), range(10, 14)))
            encode = leaderboard.key_format.encode
            keys |= {one: encode(rng.choice(scores), 0, rng.randrange(9)) + one for one in moving}
        previous, cursors[partition] = cursors[partition], next_cursor(cursors[partition])
        added = [keys[one] for one in moving if one in keys]
        batches[partition].append(Batch(partition, previous, cursors[partition], removed, added))
        states[partition].append(keys)
        query._history.remember(batches[partition][-1])

    async def move_on_first(query, *question):
        commit(rng.randrange(2))
        for (name, counts), partition in itertools.product(applied.items(), range(2)):
            if rng.random() < 0.5:
                due = batches[partition][counts[partition] :]
                await send_batches(site.backends.nodes, table, due, [name]).each()
                counts[partition] += len(due)
        seen.update(map(tuple, applied.values()))
        return await replies(query, *question)

    def sorts():
        """Of each version that a node has been at during this read."""
        boards = [states[0][first] | states[1][second] for first, second in seen]
        seen.clear()
        return [numbered(keys.values(), query.tie_bytes) for keys in boards]

    monkeypatch.setattr(Query, "_replies", move_on_first)
    recent = RecentKeys()
    for _ in range(40):
        query = new_query(site, board, itertools.chain(*batches))
        size, key = rng.choice((1, 4, 25)), rng.choice(everyone.ranked_keys)[0]
        wanted = [
            Wanted(rng.randrange(PLAYERS), 0, size),
            Wanted(key, size, 0),
            Wanted(key, 0, size),
        ]
        if is_pinned := rng.random() < 0.5:
            query.pin()
        slices = await read_slices(query, wanted) + await read_slices(query, wanted)
        possible = [[slice_of(ranked_keys, one) for one in wanted * 2] for ranked_keys in sorts()]
        assert all(
            board_slice in column for board_slice, *column in zip(slices, *possible, strict=True)
        )
        assert slices in possible or not is_pinned

        query = new_query(site, board, itertools.chain(*batches))
        windows = await find_windows(
            query, recent, [(one, size) for one in players[::9]], lambda: None
        )
        possible = sorts()
        for own, board_slice in windows.values():
            assert own in board_slice.ranked_keys
            assert board_slice in [
                slice_of(ranked_keys, around(own[0], size, 0)) for ranked_keys in possible
            ]

        query = new_query(site, board, itertools.chain(*batches))
        found = await find_ranks(
            query, recent, rng.sample(players, 3 * size // 2), lambda: None, True
        )
        possible = sorts()
        assert set(found.values()) <= set().union(*possible)
        for one, other in itertools.pairwise(sorted(found.values())):
            are_tied = query.tie_bytes and one[0][:8] == other[0][:8]
            assert one[2] < other[2] <= query.total
            assert other[1] == one[1] if are_tied else other[1] > one[2]


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("neighbors", [0, 2])
async def test_a_directory_that_lags_a_ban(site, others, neighbors):
    """The cheat has left the band, and is still in the directory on another node."""
    board = await (await site.api.create()).fill(PLAYERS)
    await board.rebalance(3)
    live, table = site.router.live(*site.inside(board)), site.table(board)
    keys = [
        key
        for key, _, _ in (await read_slices(new_query(site, board), [Wanted(0, 0, 99)]))[
            0
        ].ranked_keys
    ]
    # The last band's, whose directory entry is on the first shard.
    cheat = next(key[16:] for key in keys[::-1] if 0 in table.deal_directory([key[16:]], [key]))
    ban = Batch(0, live.floor, next_cursor(live.floor), keys[others:], [])
    await send_batches(site.backends.nodes, table, [ban], table.shards[1] + table.shards[2]).each()
    live._history.remember(ban)
    reply = await board.rank(cheat.decode(), neighbors=neighbors)
    assert (reply.entry.rank, reply.board.total_players) == (PLAYERS - reply.entry.score, PLAYERS)
    assert len(reply.window) == (5 if neighbors else 0)


@pytest.mark.parametrize("ahead", range(3))
async def test_a_distribution_is_of_one_version(site, ahead):
    """One node has a batch that moves the best third of the players to the bottom."""
    board = await (await site.api.create()).fill(PLAYERS)
    await board.rebalance(3)
    (leaderboard, inner), table = site.inside(board), site.table(board)
    live, encode = site.router.live(leaderboard, inner), leaderboard.key_format.encode
    [best] = await read_slices(new_query(site, board), [Wanted(0, 0, PLAYERS // 3)])
    keys = [key for key, _, _ in best.ranked_keys]
    fallen = [encode(0, 0, 0) + key[16:] for key in keys]
    fall = Batch(0, live.floor, next_cursor(live.floor), keys, fallen)
    await send_batches(site.backends.nodes, table, [fall], table.shards[ahead]).each()
    live._history.remember(fall)
    reply = await board.distribution(bounds=[10, 30], top_percents=[10, 50, 90])
    found = [one.players for one in reply.buckets], [one.score for one in reply.cutoffs]
    assert found in [([10, 20, 30], [54, 30, 6]), ([30, 20, 10], [34, 10, 0])]


async def test_a_band_that_has_lost_a_key_gives_no_wrong_answer(site, monkeypatch):
    monkeypatch.setattr("shard_router.live_board.READ_PATIENCE_SECONDS", 0.05)
    board = await (await site.api.create()).fill(5)
    [node] = site.table(board).nodes
    await site.redis(node, "ZPOPMIN", site.root(board, node) + "b0")
    for read in board.rank("p4"), board.top():
        with refused("UNAVAILABLE", "rebuild the board"):
            await read
    await board.rebuild()
    assert (await board.rank("p4")).entry.rank == 1


@pytest.mark.long
async def test_replies_agree_with_themselves_under_uneven_delays(servers, tmp_path, monkeypatch):
    # Both routers and all callers share one loop, which on a busy machine would pass for an outage.
    monkeypatch.setattr(feed_follower, "_SILENCE_SECONDS", 30)
    proxies, starting = {}, []

    def behind_proxies(site):
        proxies.update({name: Proxy(node) for name, node in site.nodes.items()})
        starting.extend(asyncio.create_task(proxy.start()) for proxy in proxies.values())
        return {"nodes": [{"name": name, "address": one.address} for name, one in proxies.items()]}

    async with cluster(servers, tmp_path, nodes=4, far=True, index=behind_proxies) as site:
        for proxy in proxies.values():
            site.stack.callback(proxy.close)
        members = site.first_router, await site.add_router()
        await eventually(lambda: all(one.router.backends.nodes.all_up() for one in members))
        board = await site.api.create(partitions=4)
        await board.submit_all([event(f"p{n}", n // 2) for n in range(PLAYERS)])
        await board.rebalance(12)
        for member, delays in zip(members, ([0, 3, 6, 12], [12, 6, 3, 0]), strict=True):
            for (name, proxy), delay in zip(proxies.items(), delays, strict=True):
                transport = member.router.backends.nodes.by_name[name]._connection.transport
                [link] = (
                    one
                    for one in proxy.links
                    if one.port == transport.get_extra_info("sockname")[1]
                )
                link.proxy = copy.copy(proxy)
                link.proxy.delay = delay / 1000

        boards, rng = [board.through(member.api) for member in members], random.Random(0)
        players, problems = [f"p{n}" for n in range(PLAYERS)], Counter()

        async def write(board):
            while True:
                await board.submit_all(
                    [event(p, rng.randint(-9, 9)) for p in rng.sample(players, 6)]
                )

        def judge(call, reply, entries=(), **more):
            seen = Sighting(call, "", "", 0, 0, 0, **said_by(reply, entries), **more)
            problems.update(f"{call}: {problem}" for problem in contradictions(seen))
            assert (reply.board.stale, seen.total) == (False, PLAYERS)

        async def read(board):
            for _ in range(6):
                page = await board.top(limit=20, offset=rng.randrange(30))
                judge("page", page, page.entries, page=ends_of(page))
                after = await board.top(limit=8, page_token=page.next_page_token)
                judge("page", after, after.entries, page=ends_of(after))
                own = await board.rank(rng.choice(players), neighbors=5)
                judge("window", own, own.window, page=ends_of(own))
                assert (len(page.entries), len(own.window), own.entry in own.window) == (
                    20,
                    11,
                    True,
                )
                ranks = await board.ranks(players)
                judge("GetRanks", ranks, ranks.entries)
                friends = await board.friends("p0", rng.sample(players, 20))
                judge("friends", friends, [friend.entry for friend in friends.friends])
                judge("GetDistribution", await board.distribution(top_percents=range(5, 101, 5)))

        async with asyncio.TaskGroup() as group:
            writers = [group.create_task(write(one)) for one in boards * 2]
            await asyncio.gather(*map(read, boards * 3))
            for writer in writers:
                writer.cancel()
        assert not problems
