"""How far a piece of the leader's work has got. It is found by context, not passed down."""

from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Progress:
    step: str = ""
    done: int = 0
    total: int = 0


current: ContextVar[Progress] = ContextVar("progress")


def begin(step: str, total: int) -> Progress:
    progress = current.get(Progress())
    progress.step, progress.done, progress.total = step, 0, total
    return progress
