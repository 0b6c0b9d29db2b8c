"""Runs the leader's work: one thing at a time for each board, and only so much at once."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rankband import progress
from rankband.errors import RankbandError
from rankband.index.connection import NodeDown
from rankband.tasks import Tasks, complain

Work = Callable[[], Awaitable[None]]


class Subject(NamedTuple):
    """What a piece of work has to itself while it runs."""

    kind: Literal["board", "leaderboard", "player", "events", "event files", "homes"]
    id: int | bytes


# With the name of what is to be done.
_Key = tuple[Subject, str]

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10.0
_LONGEST_PAUSE_FOR_A_NODE_SECONDS = 0.25


@dataclass
class Lane:
    """Work in one lane never waits for a worker of another."""

    free_workers: int
    waiting: OrderedDict[_Key, Work] = field(default_factory=OrderedDict)


class Workers:
    def __init__(self, tasks: Tasks) -> None:
        # Why each piece of work that is being retried failed.
        self.failures: dict[_Key, str] = {}
        # The first lane has the first pick of a board, and one that is frozen needs no repair.
        self.closings = Lane(8)
        self.repairs, self.jobs, self.upkeep = Lane(16), Lane(4), Lane(2)
        # An import can bring thousands of backfills, which must not keep an operator waiting.
        self.backfills, self.reopenings = Lane(4), Lane(4)
        # Most jobs about players only wait, and the more of them do, the fewer revisions they take.
        self.moderation, self.corrections = Lane(1_000), Lane(2)
        self.pruning, self.compacting, self.rehoming = Lane(2), Lane(1), Lane(1)
        self._lanes = [lane for lane in vars(self).values() if isinstance(lane, Lane)]
        self._tasks = tasks
        self.busy: dict[Subject, str] = {}
        self.progress: dict[str, progress.Progress] = {}
        self._pauses: dict[_Key, float] = {}
        self._pausing: set[_Key] = set()

    @property
    def is_idle(self) -> bool:
        """Whether nothing runs, and nothing waits to be tried again."""
        return not (self.busy or self._pausing)

    def busy_board_ids(self) -> set[int]:
        return {int(subject.id) for subject in self.busy if subject.kind == "board"}

    def request(self, lane: Lane, subject: Subject, name: str, work: Work) -> None:
        """Asking for what is already waiting adds nothing. Work that raises is tried again."""
        if (subject, name) not in self._pausing:
            lane.waiting.setdefault((subject, name), work)
            self._dispatch()

    def _dispatch(self) -> None:
        for lane in self._lanes:
            while lane.free_workers and not self._tasks.stopping:
                key = next((key for key in lane.waiting if key[0] not in self.busy), None)
                if key is None:
                    break
                lane.free_workers -= 1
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
            lane.free_workers += 1
            del self.busy[key[0]]
            self._dispatch()

        self._pauses[key] = pause = min(pause, _LONGEST_PAUSE_SECONDS)
        self._pausing.add(key)
        await asyncio.sleep(pause)
        self._pausing.discard(key)
        self.request(lane, *key, work)
