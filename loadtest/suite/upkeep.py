"""What an operator does in the middle of the evening: a rebalance, and then a rollover."""

import math
import threading
import time
from dataclasses import dataclass
from functools import partial

from loadtest.filling import rebalance
from loadtest.freezing import wait_until_frozen
from rankband import Client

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
    def __init__(self, client: Client, leaderboard: str, seconds: float, started: float) -> None:
        super().__init__(daemon=True)
        self._client, self._leaderboard = client, leaderboard
        self._seconds, self._began = seconds, started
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
        if not self._wait_until(_REBALANCE_AT):
            return
        self._begin("rebalance", disturbed=True)
        rebalance(self._client, self._leaderboard)
        self._begin("between")
        if not self._wait_until(_ROLLOVER_AT):
            return
        self._begin("rollover and freeze", disturbed=True)
        self._client.rollover(self._leaderboard, "season-1")
        # The evening decides how long is too long, and dismisses this thread.
        pause = partial(self.dismissed.wait, _POLL_SECONDS)
        if wait_until_frozen(self._client.call, self._leaderboard, seconds=math.inf, pause=pause):
            self._begin("after")

    def _wait_until(self, share: float) -> bool:
        return not self.dismissed.wait(self._began + share * self._seconds - time.monotonic())

    def _begin(self, name: str, disturbed: bool = False) -> None:
        self.phases.append(Phase(name, time.monotonic() - self._began, disturbed))
