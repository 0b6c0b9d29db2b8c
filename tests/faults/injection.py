"""The faults. Each breaks something, waits, and heals it. A few run at a time."""

import asyncio
import random
import shutil
import signal
from collections import deque
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial

import redis

from faults import rigged
from faults.checker import AFTERMATH_SECONDS
from faults.clients import Failed
from faults.history import NEVER
from faults.refusals import REFUSALS, refusing_writes

# Before each round, for the stricter checks.
_CALM_SECONDS = 2
_TRAP_SECONDS = 6
_ATTEMPTS = 12
_DAY_SECONDS = 86_400
_SIGNALS = signal.SIGKILL, signal.SIGSTOP


class NothingHappened(Exception):
    """Other faults have kept this one from taking place."""


class Injector:
    def __init__(self, site, clients):
        self.site, self.clients, self.history = site, clients, clients.history
        self._shuffler = random.Random(f"{self.history.seed} faults")
        self._deck, self._moves = deque(), set()
        self._furthest_skew, self._setting_the_time = 0, asyncio.Lock()

    def victims(self):
        site = self.site
        if not site.is_cluster:
            return {"node": site.nodes, "serve": site.roles}
        roles = {"router": site.routers, "coordinator": site.coordinators}
        return {
            "node": site.nodes,
            **roles,
            "PostgreSQL": site.ledgers,
            "ZooKeeper": site.zookeepers,
        }

    def kinds(self):
        site, victims, kinds = self.site, self.victims(), {}
        for name, parts in victims.items():
            for number in _SIGNALS:
                kinds[f"{number.name} {name}"] = partial(self.hit, parts, number)
        for trap in (*rigged.ROUTER_TRAPS, rigged.BETWEEN_REMOVE_AND_ADD):
            kinds[trap] = partial(self.trap, trap, None)
        for trap in rigged.LOADING_TRAPS:
            kinds[trap] = partial(self.trap, trap, self.clients.rebalance)
        for trap in rigged.FREEZING_TRAPS:
            kinds[trap] = partial(self.trap, trap, self.clients.roll_over)
        kinds |= {
            "node flushed": partial(self.command, "FLUSHALL"),
            "node's scripts flushed": partial(self.command, "SCRIPT FLUSH"),
            "node's connections cut": partial(self.command, "CLIENT KILL TYPE normal"),
            "node out of memory": self.exhaust_memory,
            "node restarted from an old snapshot": self.restore_snapshot,
            "all nodes and ZooKeeper wiped": self.wipe,
            "clock minutes off": self.skew_clock,
            "the service's clock a day ahead": partial(self.jump_clock, _DAY_SECONDS),
            "the service's clock a day behind": partial(self.jump_clock, -_DAY_SECONDS),
            "full disk under the ledger": partial(self.fill_disk, site.ledgers or site.roles, 1),
            "full disk under the archive": partial(self.fill_disk, site.coordinators, 2),
        }
        for name in ("node", "PostgreSQL", "ZooKeeper") if site.is_cluster else ():
            kinds[f"connections to {name} cut"] = partial(self.cut, victims[name])
            kinds[f"connections to {name} stalled"] = partial(self.stall, victims[name])
        if site.is_cluster:
            for trap in rigged.MOVING_TRAPS:
                kinds[trap] = partial(self.trap, trap, self._move)
            for trap in rigged.SOURCE_TRAPS:
                meanwhile = partial(self._fail_a_source, trap.removeprefix("copy: a source "))
                kinds[trap] = partial(self.trap, trap, self._move, meanwhile=meanwhile)
            kinds["node refuses writes"] = self.refuse_writes
            kinds["ZooKeeper sessions expired"] = self.expire_sessions
            kinds["a router sees only a copy that nobody else reaches"] = self.split
        return kinds

    async def run(self, is_enough, only=""):
        """Deals every kind once in a round, and stops at the end of one."""
        kinds = {name: fault for name, fault in self.kinds().items() if only in name}

        async def lane():
            while self._deck:
                name, seed, attempt = self._deck.popleft()
                rng = random.Random(seed)
                try:
                    await kinds[name](rng, partial(self._recorded, name))
                except NothingHappened, redis.RedisError:
                    if attempt == _ATTEMPTS:
                        self.history.complain(f"the fault {name!r} could not be brought about")
                    else:
                        self._deck.append((name, rng.random(), attempt + 1))
                await asyncio.sleep(rng.uniform(0, 1))

        await asyncio.sleep(_CALM_SECONDS)
        while True:
            dealt = self._shuffler.sample(list(kinds), len(kinds))
            self._deck += ((name, self._shuffler.random(), 1) for name in dealt)
            async with asyncio.TaskGroup() as lanes:
                for _ in range(3 if self.site.is_cluster else 2):
                    lanes.create_task(lane())
            if is_enough():
                await asyncio.gather(*self._moves)
                return
            await asyncio.sleep(0 if only else AFTERMATH_SECONDS + _CALM_SECONDS)

    @contextmanager
    def _recorded(self, name, victim):
        self.history.faults.append(fault := [name, victim, self.history.now(), NEVER])
        try:
            yield
        except NothingHappened, redis.RedisError:
            fault[0] = None
            raise
        finally:
            fault[3] = self.history.now()

    @asynccontextmanager
    async def _having(self, parts):
        async with AsyncExitStack() as stack:
            for part in parts:
                await stack.enter_async_context(part.turn)
                # Also if the run is cut short, or PostgreSQL's children would stay stopped.
                stack.callback(part.signal, signal.SIGCONT)
            yield
            await asyncio.gather(*(part.heal() for part in parts))

    async def hit(self, parts, number, rng, recorded):
        part = rng.choice(parts)
        with recorded(part.name):
            async with self._having([part]):
                await part.kill() if number == signal.SIGKILL else part.signal(number)
                await _a_while(rng)

    async def _move(self, rng):
        """Goes on when it is cancelled, so that the node comes back."""
        moving = asyncio.create_task(self.clients.drain(rng))
        self._moves.add(moving)
        moving.add_done_callback(self._moves.discard)
        await asyncio.shield(moving)

    async def _fail_a_source(self, fault, leader, rng):
        """The leader stands still in the middle of a copy, and then goes on with it."""
        node = rng.choice([one for one in self.site.nodes if not one.turn.locked()] or [None])
        if node is None:
            return
        async with self._having([node]):
            if fault == "is emptied":
                async with node.client() as client:
                    await client.flushall()
            elif fault == "dies":
                await node.kill()
            others = [role for role in self.site.roles if role is not leader]
            with self.site.proxies[node].barring(others if fault == "lags" else []):
                await asyncio.sleep(rng.uniform(0, 0.8))
                leader.signal(signal.SIGCONT)
                await _a_while(rng)

    async def trap(self, name, provoke, rng, recorded, meanwhile=None):
        trap = self.site.traps / name
        number = signal.SIGSTOP if meanwhile else rng.choice(_SIGNALS)
        if trap.exists():
            raise NothingHappened
        (self.site.traps / "new").write_text(str(int(number)))
        (self.site.traps / "new").rename(trap)

        async def keep_provoking():
            while provoke:
                with suppress(Failed):
                    await provoke(rng)
                await asyncio.sleep(1)

        with recorded(number.name):
            provoking = asyncio.create_task(keep_provoking())
            deadline = self.history.now() + _TRAP_SECONDS
            while trap.exists() and self.history.now() < deadline:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            provoking.cancel()
            with suppress(FileNotFoundError):
                trap.unlink()
                raise NothingHappened
            for sprung in self.site.traps.glob(f"{name}.*"):
                sprung.unlink()
                victims = [one for one in self.site.roles if one.has_pid(int(sprung.suffix[1:]))]
                async with self._having(victims):
                    for victim in victims:
                        await victim.until_still()
                    await (meanwhile(*victims, rng) if meanwhile and victims else _a_while(rng))

    async def command(self, command, rng, recorded):
        node = rng.choice(self.site.nodes)
        async with self._having([node]), node.client() as client:
            with recorded(node.name):
                await client.execute_command(*command.split())

    async def exhaust_memory(self, rng, recorded):
        node = rng.choice(self.site.nodes)
        async with self._having([node]), node.client() as client:
            with recorded(node.name):
                used = (await client.info("memory"))["used_memory"]
                await client.config_set("maxmemory", rng.choice((1, used + 200_000)))
                await _a_while(rng)
                await client.config_set("maxmemory", 0)

    async def refuse_writes(self, rng, recorded):
        node, reason = rng.choice(self.site.nodes), rng.choice(list(REFUSALS))
        async with self._having([node]), node.client() as client:
            with recorded(f"{node.name}, {reason}"):
                async with refusing_writes(client, reason):
                    await _a_while(rng)

    async def restore_snapshot(self, rng, recorded):
        node = rng.choice(self.site.nodes)
        async with node.turn:
            with recorded(node.name):
                async with node.client() as client:
                    await client.save()
                await asyncio.sleep(rng.uniform(0.2, 4))
                await node.kill()
                await node.heal()
                await asyncio.sleep(0.5)
                node.snapshot.unlink(missing_ok=True)

    async def wipe(self, rng, recorded):
        parts = self.site.nodes + self.site.zookeepers
        with recorded(""):
            async with self._having(parts):
                await asyncio.gather(*(part.kill() for part in parts))
                for zookeeper in self.site.zookeepers:
                    shutil.rmtree(zookeeper.child.data)
                await _a_while(rng)

    async def skew_clock(self, rng, recorded):
        """It stays off, until the next fault of this kind."""
        role, seconds = rng.choice(self.site.roles), rng.randint(-600, 600)
        async with self._setting_the_time:
            self._furthest_skew = max(self._furthest_skew, seconds)
            with recorded(f"{role.name} by {seconds} s"):
                role.child.skew_clock(seconds)
                await _a_while(rng)
                if not self.site.is_cluster:
                    # A lone clock that stayed behind would rightly hold up freezes for minutes.
                    role.child.skew_clock(self._furthest_skew)

    async def jump_clock(self, seconds, rng, recorded):
        """The first PostgreSQL server's, or `serve`'s. A season ends meanwhile, and must freeze."""
        part = (self.site.ledgers or self.site.roles)[0]
        async with self._setting_the_time:
            usual = 0 if self.site.is_cluster else self._furthest_skew
            with recorded(part.name):
                part.child.skew_clock(usual + seconds)
                try:
                    await asyncio.sleep(rng.uniform(2, 4))
                    with suppress(Failed):
                        await self.clients.roll_over(rng)
                    await _a_while(rng)
                finally:
                    part.child.skew_clock(usual)

    async def fill_disk(self, parts, count, rng, recorded):
        """No write to a file succeeds. A limit on their size does that without any privilege."""

        def limit_files(size):
            for part in chosen:
                part.limit_files(size)

        chosen = parts if count > 1 else [rng.choice(parts)]
        with recorded(", ".join(part.name for part in chosen)):
            async with self._having(chosen):
                with suppress(Failed):
                    await self.clients.roll_over(rng) if count > 1 else None
                limit_files(0)
                await asyncio.sleep(rng.uniform(1, 3))
                limit_files("unlimited")

    def _links(self, parts, rng):
        proxy = self.site.proxies[part := rng.choice(parts)]
        if not (links := list(proxy.links)):
            raise NothingHappened
        return part, proxy, rng.sample(links, 1 + int(rng.random() * len(links)))

    async def cut(self, parts, rng, recorded):
        part, _, links = self._links(parts, rng)
        with recorded(part.name):
            for link in links:
                link.cut()

    async def stall(self, parts, rng, recorded):
        part, proxy, links = self._links(parts, rng)
        with recorded(part.name), proxy.stalled(rng.choice((links, links, None))):
            await _a_while(rng)

    async def expire_sessions(self, rng, recorded):
        part, proxy, links = self._links(self.site.zookeepers, rng)
        with recorded(part.name), proxy.stalled(links):
            await asyncio.sleep(3)

    async def split(self, rng, recorded):
        """That router cannot learn from the ledger that the copy falls behind."""
        site = self.site
        router, node = rng.choice(site.routers), rng.choice(site.nodes)
        others = [role for role in site.roles if role is not router]
        with recorded(f"{router.name}, {node.name}"), ExitStack() as stalls:
            stalls.enter_context(site.proxies[node].barring(others))
            for ledger in site.ledgers:
                stalls.enter_context(site.proxies[ledger].barring([router]))
            await asyncio.sleep(6)


async def _a_while(rng):
    """Mostly short, and now and then longer than the time-outs."""
    await asyncio.sleep(rng.uniform(3, 5) if rng.random() < 0.15 else rng.uniform(0.05, 1.5))
