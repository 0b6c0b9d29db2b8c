"""Runs the leader's work: one thing at a time for each board, and only so much at once."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from rankband import progress
from rankband.errors import RankbandError
from rankband.index.connection import NodeDown
from rankband.tasks import Tasks, complain

Work = Callable[[], Awaitable[None]]
# A board's id, and what is to be done.
_Key = tuple[int, str]

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10.0
_LONGEST_PAUSE_FOR_A_NODE_SECONDS = 0.25


@dataclass
class Lane:
    """Work in one lane never waits for a place in another."""

    places: int
    waiting: OrderedDict[_Key, Work] = field(default_factory=OrderedDict)


class Workers:
    def __init__(self, tasks: Tasks) -> None:
        # Why each piece of work that is being retried failed.
        self.failures: dict[_Key, str] = {}
        self._lanes: list[Lane] = []
        self._tasks = tasks
        self.busy: dict[int, str] = {}
        self.progress: dict[str, progress.Progress] = {}
        self._pauses: dict[_Key, float] = {}
        self._pausing: set[_Key] = set()

    def add_lane(self, places: int) -> Lane:
        self._lanes.append(Lane(places))
        return self._lanes[-1]

    def request(self, lane: Lane, board_id: int, name: str, work: Work) -> None:
        """Asking for what is already waiting adds nothing. Work that raises is tried again."""
        if (board_id, name) not in self._pausing:
            lane.waiting.setdefault((board_id, name), work)
            self._dispatch()

    def _dispatch(self) -> None:
        for lane in self._lanes:
            while lane.places and not self._tasks.stopping:
                key = next((key for key in lane.waiting if key[0] not in self.busy), None)
                if key is None:
                    break
                lane.places -= 1
                self.busy[key[0]] = key[1]
                self._tasks.start(key[1], self._run(lane, key, lane.waiting.pop(key)))

    async def _run(self, lane: Lane, key: _Key, work: Work) -> None:
        pause = self._pauses.pop(key, _FIRST_PAUSE_SECONDS / 2) * 2
        self.progress[key[1]] = made = progress.Progress()
        progress.current.set(made)
        try:
            await work()
            self.failures.pop(key, None)
            return
        except NodeDown:
            pause = min(pause, _LONGEST_PAUSE_FOR_A_NODE_SECONDS)
        except Exception as error:
            why = str(error) if isinstance(error, RankbandError) else "see the server's log"
            if self.failures.get(key) != why:
                complain(key[1], error)
            self.failures[key] = why
        finally:
            self.progress.pop(key[1], None)
            lane.places += 1
            del self.busy[key[0]]
            self._dispatch()

        self._pauses[key] = pause = min(pause, _LONGEST_PAUSE_SECONDS)
        self._pausing.add(key)
        await asyncio.sleep(pause)
        self._pausing.discard(key)
        self.request(lane, *key, work)
