import gc
import os
import shutil
import tempfile
from contextlib import AsyncExitStack, contextmanager, nullcontext
from pathlib import Path

import pytest

from coordinator.leader.cycle import Leader
from rankband.ledger.postgres.setup import open_postgres
from rankband_cli.local import servers as local_servers

from support.clusters import cluster
from support.harness import Command, StillClock, running, serving
from support.marks import mark_long_cases
from support.servers import PASSWORD, Servers, new_database

MONDAY_NOON = "2026-08-03T12:00Z"
MEMORY, MEMORY_BYTES = Path("/dev/shm"), 6 << 30


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    mark_long_cases(items)
    # Workers take files in this order, and a slow one at the end would leave a core idle.
    items.sort(key=lambda item: item.path.parent.name != "web")


def pytest_collection_finish():
    """As in a server. Or each full collection would walk every library and every test."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """Keeps the tests away from any Rankband that the developer is running."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        for name in [name for name in os.environ if name.startswith("RANKBAND_")]:
            patch.delenv(name)
        # Or each process that a test starts would compile all of Rankband again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        # Its threads spin for a while in each process that imports numpy.
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="session", autouse=True)
def own_ports():
    """A port that one worker has chosen, and not opened yet, looks free to the others."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    own = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    local_servers._ports_given.update(port for port in range(2**16) if port % workers != own)


@pytest.fixture(scope="session", autouse=True)
def pulses_between_moves():
    """See `StillClock.holding_still`."""
    keep_pulse = Leader.keep_pulse

    async def between_moves(leader, server):
        async with getattr(leader.backends.clock, "holding_still", nullcontext()):
            await keep_pulse(leader, server)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Leader, "keep_pulse", between_moves)
        yield


@contextmanager
def in_memory_if_possible(folder):
    """Each cluster makes and drops hundreds of PostgreSQL's files. Logs end up in `folder`."""
    if not (MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > MEMORY_BYTES):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="rankband-tests-", dir=MEMORY) as scratch:
        yield Path(scratch)
        for log in Path(scratch).glob("*/log"):
            shutil.copyfile(log, folder / f"{log.parent.name}.log")


@pytest.fixture(scope="session")
async def servers(tmp_path_factory):
    """Where every test gets its PostgreSQL, its ZooKeeper and a cluster's nodes."""
    with in_memory_if_possible(tmp_path_factory.mktemp("servers")) as folder:
        servers = Servers(folder)
        yield servers
        await servers.close()


def start(kind, servers, folder, **settings):
    if kind == "cluster":
        return cluster(servers, folder, **settings)
    return running(folder, **settings)


@pytest.fixture(scope="module", params=["embedded", "cluster"])
async def either_site(request, servers, tmp_path_factory):
    more = {"far": True} if request.param == "cluster" else {}
    async with start(request.param, servers, tmp_path_factory.mktemp("data"), **more) as site:
        yield site


@pytest.fixture
def api(either_site):
    """A service shared by a module's tests: embedded, and as a cluster."""
    return either_site.api


@pytest.fixture(params=["embedded", "cluster"])
def kind(request):
    return request.param


@pytest.fixture
async def site(kind, servers, tmp_path):
    """A service of a test's own, to break."""
    async with start(kind, servers, tmp_path / "data") as site:
        yield site


@pytest.fixture
async def timed_site(kind, servers, tmp_path):
    """Like `site`, on a clock that the test moves. It starts on a Monday at noon."""
    clock = StillClock(MONDAY_NOON)
    async with start(kind, servers, tmp_path / "data", clock=clock) as site:
        yield site


@pytest.fixture(scope="module")
async def module_sites(servers, tmp_path_factory):
    """Gives the module's service of a kind, and starts it if no test has yet."""
    sites = {}

    async def site_of(kind):
        if kind not in sites:
            folder, clock = tmp_path_factory.mktemp("data"), StillClock(MONDAY_NOON)
            sites[kind] = await stack.enter_async_context(start(kind, servers, folder, clock=clock))
            sites[kind].folder = folder
        return sites[kind]

    async with AsyncExitStack() as stack:
        yield site_of


@pytest.fixture
async def shared_site(kind, module_sites):
    """Like `timed_site`, and much cheaper, for a test that leaves only leaderboards behind."""
    site = await module_sites(kind)
    await site.move_clock(MONDAY_NOON)
    await site.ledger.servers.edit(lambda tx: tx.change("forget_outages_after", 0))
    yield site
    await site.router.catalog.refresh()
    for leaderboard in list(site.router.catalog.leaderboards.values()):
        await site.ledger.catalog.delete(leaderboard, True)
    await site.let_the_leader_work()


@pytest.fixture(scope="module")
def rankband(tmp_path_factory):
    """The command line, against a `rankband serve` process."""
    with serving("--data-dir", tmp_path_factory.mktemp("data")) as process:
        yield Command(f"127.0.0.1:{process.grpc_port}")


@pytest.fixture
async def opened():
    """Opens ledgers on PostgreSQL, as a process would."""
    async with AsyncExitStack() as stack:

        async def opened(urls, password=PASSWORD, **options):
            ledger = await open_postgres(urls, password, **options)
            stack.push_async_callback(ledger.close)
            return ledger

        yield opened


@pytest.fixture
async def urls(servers):
    return [await new_database(await servers.shared("postgres", n)) for n in range(2)]
