"""One suite for the topology in a process and in ZooKeeper; then what only ZooKeeper can suffer."""

import asyncio
import secrets
from contextlib import contextmanager

import pytest
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError
from kazoo.security import make_digest_acl

from coordinator.topology import NO_BOARD, Member
from coordinator.topology.kazoo_session import Ensemble
from coordinator.topology.local import LocalTopology
from coordinator.topology.zookeeper import ZooKeeperTopology
from rankband.errors import Unavailable
from rankband.ledger.catalog.records import Record

from support.harness import eventually, paused
from support.servers import PASSWORD

FIRST, SECOND = Record(1, b"first"), Record(2, b"second")


class Group:
    def __init__(self):
        self.server, self.views, self.id = None, [], secrets.token_hex(4)

    def start(self, name, password=PASSWORD, root="/test/deep", **roles):
        me = Member(name, **roles)
        if self.server:
            ensemble = Ensemble((self.server.address,), "rankband", password, root, 2)
            view = ZooKeeperTopology(me, ensemble, self.id)
            view.join()
        else:
            view = LocalTopology(me, next(iter(self.views), None))
        self.views.append(view)
        return view

    async def join(self, name, **roles):
        view = self.start(name, **roles)
        await eventually(lambda: view.connected)
        return view

    async def close(self):
        await asyncio.gather(*(view.leave() for view in self.views))


@pytest.fixture(params=["in process", "ZooKeeper"])
async def group(request, servers):
    group = Group()
    if request.param == "ZooKeeper":
        group.server = await servers.shared("zookeeper")
    yield group
    await group.close()


@pytest.fixture
async def fragile(servers):
    group = Group()
    async with servers.own("zookeeper") as group.server:
        yield group
        await group.close()


@contextmanager
def client_of(server, password=None):
    client = KazooClient(
        server.address, auth_data=password and [("digest", f"rankband:{password}")]
    )
    client.start()
    try:
        yield client
    finally:
        client.stop()
        client.close()


def names(view):
    return [member.name for member in view.members]


async def test_the_first_coordinator_leads_until_it_leaves(group):
    router = await group.join("router", routes=True, address="127.0.0.1:1")
    assert router.leader is None
    one, two = [await group.join(name, coordinates=True) for name in ("one", "two")]
    await eventually(lambda: names(router) == ["router", "one", "two"])
    assert (one.leads, two.leads, router.leads, router.leader.name) == (True, False, False, "one")
    assert two.members[0] == router.me
    await one.leave()
    assert not one.leads
    await eventually(lambda: two.leads and router.leader.name == "two", seconds=1.5)


async def test_records_are_watched_and_changed_by_compare_and_set(group):
    writer, watcher, heard = await group.join("writer"), await group.join("watcher"), []
    watcher.on_record = lambda *news: heard.append(news)
    assert await writer.swap("board", None, FIRST)
    await eventually(lambda: heard == [("board", FIRST)])
    assert not await writer.swap("board", None, SECOND)
    assert not await watcher.swap("board", SECOND, None)
    assert await writer.swap("board", FIRST, SECOND)
    await eventually(lambda: heard[-1] == ("board", SECOND))
    assert (await group.join("latecomer")).records == {"board": SECOND}
    assert await writer.swap("board", SECOND, None)
    await eventually(lambda: watcher.records == {})
    assert await writer.swap("board", None, FIRST)
    await eventually(lambda: watcher.records == {"board": FIRST})


async def test_of_racing_changes_one_wins(group):
    views, old = [await group.join(f"m{n}") for n in range(4)], None
    for round in range(5):
        offers = [Record(round, view.me.name.encode()) for view in views]
        won = await asyncio.gather(
            *(v.swap("b", old, r) for v, r in zip(views, offers, strict=True))
        )
        assert won.count(True) == 1
        old = offers[won.index(True)]
        await eventually(lambda old=old: all(view.records == {"b": old} for view in views))


async def test_trouble_reaches_the_leader_and_its_failures_reach_the_rest(group):
    leader, standby = [await group.join(name, coordinates=True) for name in ("one", "two")]
    router, woken = await group.join("router"), asyncio.Event()
    leader.on_trouble = woken.set
    for board_id in (7, NO_BOARD, NO_BOARD):
        router.report_trouble(board_id)
        await woken.wait()
        woken.clear()
        assert (leader.take_troubled(), standby.take_troubled()) == ({board_id}, set())
    await leader.tell(("freezing: the archive failed",), (("loading", "reading", 1, 2),))
    await eventually(lambda: router.leader.failures == ("freezing: the archive failed",))
    assert router.leader.running == (("loading", "reading", 1, 2),)


@pytest.mark.parametrize("fault", ["killed", "wiped", "paused", "emptied"])
async def test_members_keep_what_they_knew_and_join_again(fragile, fault):
    server = fragile.server
    leader, router = await fragile.join("one", coordinates=True), await fragile.join("router")
    await leader.swap("board", None, FIRST)
    await eventually(lambda: router.records and len(leader.members) == 2)

    async def check_out():
        await eventually(lambda: not (leader.leads or router.connected))
        assert (router.records, len(router.members), router.leader) == ({"board": FIRST}, 2, None)
        with pytest.raises(Unavailable):
            await leader.swap("board", FIRST, SECOND)

    if fault == "paused":
        with paused(server):
            await check_out()
    elif fault == "emptied":
        session = leader._session
        with client_of(server, PASSWORD) as client:
            client.delete("/test", recursive=True)
        await eventually(lambda: not router.records and leader._session is not session)
    else:
        server.kill()
        await check_out()
        await server.restart(wiped=fault == "wiped")
    await eventually(
        lambda: leader.leads and router.leader and sorted(names(router)) == ["one", "router"]
    )
    kept = FIRST if fault in ("killed", "paused") else None
    await eventually(lambda: leader.leads and leader.records.get("board") == kept)
    assert await leader.swap("board", kept, SECOND)
    await eventually(lambda: router.records == {"board": SECOND})


async def test_nobody_without_the_password_can_read_or_change_a_znode(fragile, caplog):
    with client_of(fragile.server) as stranger:
        stranger.ensure_path("/test/deep")
        member = await fragile.join("one", coordinates=True)
        await member.swap("board", None, FIRST)
        for path in ("/test/deep", member.root, f"{member.root}/records/board", member._my_path):
            for act in (stranger.get, lambda path: stranger.set(path, b"")):
                with pytest.raises(NoAuthError):
                    act(path)
        with pytest.raises(NoAuthError):
            stranger.create(f"{member.root}/members/0-0000000000")
    impostor = fragile.start("impostor", password="wrong")
    await eventually(lambda: "zookeeper.password" in caplog.text)
    assert (impostor.connected, names(member)) == (False, ["one"])


@pytest.mark.parametrize("group", ["ZooKeeper"], indirect=True)
@pytest.mark.parametrize("may_change_acl", [True, False])
async def test_a_root_may_be_made_beforehand_under_a_locked_parent(group, caplog, may_change_acl):
    parent = f"/locked-{may_change_acl}"
    ours = make_digest_acl("rankband", PASSWORD, True, True, True, True, may_change_acl)
    with client_of(group.server, "the operator's") as operator:
        operator.create(parent, acl=[make_digest_acl("rankband", "the operator's", all=True)])
        member = group.start("one", root=f"{parent}/games", coordinates=True)
        await eventually(lambda: f"make {parent}/games; have it made" in caplog.text)
        operator.create(f"{parent}/games", acl=[ours])
    await eventually(lambda: member.leads)
    assert "zookeeper.password" not in caplog.text
