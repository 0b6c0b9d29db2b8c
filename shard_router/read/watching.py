"""WatchTop: each top is read once for all its watchers, who hold nothing but their place in it."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable
from contextlib import suppress
from time import monotonic

from rankband import limits, metrics
from rankband.errors import RankbandError, ResourceExhausted, Unavailable
from rankband.tasks import Tasks
from rankband.v1 import leaderboard_pb2 as pb

ReadTop = Callable[[], Awaitable[pb.GetTopResponse | bytes]]

_POLL_SECONDS = 0.25
_SPACING_SECONDS = 1.0
_QUIET_SECONDS = 15.0


class _Topic:
    def __init__(self, entries: int, has_key: bool) -> None:
        # How many it asks for, and whether its first watcher had a key.
        self.entries, self.has_key = entries, has_key
        # An encoded WatchTopResponse, or why the watch has ended.
        self.latest: bytes | RankbandError | None = None
        self.changed = asyncio.Event()
        self.watchers = 0

    def publish(self, news: bytes | RankbandError) -> None:
        self.latest = news
        self.changed.set()
        self.changed = asyncio.Event()


class Watching:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._topics: dict[Hashable, _Topic] = {}
        self._watchers = 0
        # Of the tops begun without a key, and with one.
        self._entries = [0, 0]
        self._is_closed = False

    async def watch(
        self, name: Hashable, read: ReadTop, entries: int, has_key: bool
    ) -> AsyncGenerator[bytes | None]:
        """None now and then while nothing changes, so that the caller can show it is alive."""
        topic, seen = self._join(name, read, entries, has_key), None
        try:
            while True:
                if topic.latest is seen:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_QUIET_SECONDS):
                            await topic.changed.wait()
                if isinstance(latest := topic.latest, RankbandError):
                    raise type(latest)(*latest.args)
                yield None if latest is seen else latest
                if latest is not seen:
                    seen = latest
                    await asyncio.sleep(_SPACING_SECONDS)
        finally:
            topic.watchers -= 1
            self._watchers -= 1

    def close(self) -> None:
        self._is_closed = True
        while self._topics:
            self._topics.popitem()[1].publish(_stopping())

    def _join(self, name: Hashable, read: ReadTop, entries: int, has_key: bool) -> _Topic:
        if self._is_closed:
            raise _stopping()
        # Strangers get only half of the room.
        is_new, share = name not in self._topics, 1 if has_key else 0.5
        most_entries = limits.WATCHED_ENTRIES if has_key else limits.KEYLESS_WATCHED_ENTRIES
        is_full = len(self._topics) >= limits.WATCHED_TOPS * share
        is_full |= self._entries[has_key] + entries > most_entries
        if self._watchers >= limits.WATCHERS * share or (is_new and is_full):
            error = ResourceExhausted("this router has too many watchers; try another")
            metrics.count_error("WatchTop", error)
            raise error
        if is_new:
            self._topics[name] = _Topic(entries, has_key)
            self._entries[has_key] += entries
            self._tasks.start("watching a top", self._follow(name, self._topics[name], read))
        self._watchers += 1
        self._topics[name].watchers += 1
        return self._topics[name]

    async def _follow(self, name: Hashable, topic: _Topic, read: ReadTop) -> None:
        last_read, last_shown, encoded, published_at = None, None, None, 0.0
        try:
            while topic.watchers and not self._is_closed:
                top, shown = await read(), last_shown
                if self._is_closed:
                    break
                if top != last_read:
                    last_read = top
                    page = pb.GetTopResponse.FromString(top) if isinstance(top, bytes) else top
                    update = pb.WatchTopResponse(board=page.board, entries=page.entries)
                    encoded, shown = update.SerializeToString(), _without_totals(update)
                is_due = shown != last_shown or monotonic() - published_at >= _QUIET_SECONDS
                if is_due and encoded and encoded != topic.latest:
                    last_shown, published_at = shown, monotonic()
                    topic.publish(encoded)
                await asyncio.sleep(_POLL_SECONDS)
        except RankbandError as error:
            topic.publish(error)
        finally:
            self._topics.pop(name, None)
            self._entries[topic.has_key] -= topic.entries
            if not isinstance(topic.latest, RankbandError):
                topic.publish(_stopping())


def _without_totals(update: pb.WatchTopResponse) -> pb.WatchTopResponse:
    """A newcomer at the bottom does not change the top, and is told of only now and then."""
    update.board.ClearField("total_players")
    update.board.ClearField("as_of")
    for entry in update.entries:
        entry.ClearField("top_percent")
    return update


def _stopping() -> Unavailable:
    return Unavailable("the router is stopping; watch through another")
