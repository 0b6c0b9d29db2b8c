"""The faults that take several hosts: partitions, slow and lossy links, and failovers."""

import asyncio
import signal
from contextlib import ExitStack
from functools import partial

from faults.injection import Injector

_PATIENCE_SECONDS = 60
_LINK_FAULTS = {
    "cut off": {"loss": 1},
    "cut off one way": {"loss": 1, "both_ways": False},
    "losing a fifth of its packets": {"loss": 0.2},
    "200 ms away": {"delay": 0.1},
}


class NetworkInjector(Injector):
    """The clients reach every host throughout, so they can see both sides of a partition."""

    def kinds(self):
        site, kinds = self.site, {}
        for name, parts in self.victims().items():
            for number in (signal.SIGKILL, signal.SIGSTOP):
                kinds[f"{number.name} {name}"] = partial(self.hit, parts, number)
            for what, how in _LINK_FAULTS.items():
                kinds[f"{name} {what}"] = partial(self.trouble, parts, 1, how)
        kinds["two ZooKeepers cut off"] = partial(self.trouble, site.zookeepers, 2, {"loss": 1})
        kinds["network split in two"] = self.split_in_two
        for how in ("killed", "hung", "cut off"):
            kinds[f"failover from a primary that is {how}"] = partial(self.fail_over, how)
        return kinds

    def _parts(self):
        return [part for parts in self.victims().values() for part in parts]

    def _apart(self, some, **how):
        others = [part for part in self._parts() if part not in some]
        sides = ([part.child.machine for part in side] for side in (some, others))
        return self.site.network.troubled(*sides, **how)

    async def trouble(self, parts, count, how, rng, recorded):
        # In one order, or two faults could each wait for the other's turn.
        chosen = sorted(rng.sample(parts, count), key=parts.index)
        async with self._having(chosen):
            with recorded(_names(chosen)), self._apart(chosen, **how):
                await _past_a_time_out(rng)

    async def split_in_two(self, rng, recorded):
        side = [part for part in self._parts() if rng.random() < 0.5]
        async with self._having(self.site.ledgers):
            with recorded(_names(side)), self._apart(side, loss=1):
                await _past_a_time_out(rng)

    async def fail_over(self, how, rng, recorded):
        """One that was not killed comes back for a while, and still takes itself for a primary."""
        site = self.site
        async with self._having(site.ledgers):
            old = site.primary
            with recorded(old.name):
                with ExitStack() as away:
                    if how == "killed":
                        await old.kill()
                    elif how == "hung":
                        old.signal(signal.SIGSTOP)
                        away.callback(old.signal, signal.SIGCONT)
                    else:
                        away.enter_context(self._apart([old], loss=1))
                    await asyncio.sleep(rng.uniform(1, 5))
                    await site.promote()
                    await asyncio.gather(asyncio.sleep(8), self._until_writes_resume())
                await asyncio.sleep(rng.uniform(2, 4))
                await site.renew_standby()

    async def _until_writes_resume(self):
        history = self.history
        began, before = history.now(), history.calls["SubmitScores", "OK"]
        while history.calls["SubmitScores", "OK"] == before:
            if history.now() - began > _PATIENCE_SECONDS:
                history.complain("no write is acknowledged after a failover")
                return
            await asyncio.sleep(0.05)
        print(f"writes resumed {history.now() - began:.1f} s after a promotion")


def _names(parts):
    return ", ".join(part.name for part in parts)


async def _past_a_time_out(rng):
    """Now and then; the longest is ZooKeeper's session of six seconds."""
    await asyncio.sleep(rng.uniform(7, 9) if rng.random() < 0.3 else rng.uniform(0.5, 4))
