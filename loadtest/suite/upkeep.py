"""What an operator does in the middle of the evening: a rebalance, and then a rollover."""

import math
import threading
import time
from dataclasses import dataclass
from functools import partial

from loadtest.driver import Driver, wait_until_frozen

# As shares of the run. The rollover also waits for the rebalance.
_REBALANCE_AT, _ROLLOVER_AT = 0.3, 0.55
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Phase:
    name: str
    # In seconds from the start of the traffic. It lasts until the next one.
    start: float
    disturbed: bool = False


class Upkeep(threading.Thread):
    def __init__(self, driver: Driver, seconds: float, started: float) -> None:
        super().__init__(daemon=True)
        self._driver, self._seconds, self._began = driver, seconds, started
        self.phases = [Phase("before", 0)]
        self._failure = ""
        self.dismissed = threading.Event()

    def run(self) -> None:
        try:
            self._work()
        except Exception as error:
            self._failure = f"the {self.phases[-1].name} failed: {error}"

    def wait_for_failure(self, seconds: float) -> str:
        """Nothing, if all of it was done within that time."""
        self.join(seconds)
        return f"the {self.phases[-1].name} did not end" if self.is_alive() else self._failure

    def _work(self) -> None:
        client, name = self._driver.client, self._driver.name
        if not self._wait_until(_REBALANCE_AT):
            return
        self._begin("rebalance", disturbed=True)
        self._driver.rebalance()
        self._begin("between")
        if not self._wait_until(_ROLLOVER_AT):
            return
        self._begin("rollover and freeze", disturbed=True)
        client.rollover(name, "season-1")
        # The evening decides how long is too long, and dismisses this thread.
        pause = partial(self.dismissed.wait, _POLL_SECONDS)
        if wait_until_frozen(client.call, name, seconds=math.inf, pause=pause):
            self._begin("after")

    def _wait_until(self, share: float) -> bool:
        return not self.dismissed.wait(self._began + share * self._seconds - time.monotonic())

    def _begin(self, name: str, disturbed: bool = False) -> None:
        self.phases.append(Phase(name, time.monotonic() - self._began, disturbed))
