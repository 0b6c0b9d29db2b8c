"""Lets a task say that its ledger work must not queue behind callers'."""

from asyncio import Task, current_task
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Not a context variable, which the tasks that these start would inherit.
_urgent_tasks: set[Task[Any] | None] = set()


@contextmanager
def urgently() -> Iterator[None]:
    """For short work that every leaderboard depends on."""
    added = {current_task()} - _urgent_tasks
    _urgent_tasks.update(added)
    try:
        yield
    finally:
        _urgent_tasks.difference_update(added)


def is_urgent() -> bool:
    return current_task() in _urgent_tasks
