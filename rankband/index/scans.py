"""Goes through sorted sets or hashes of one replica, a little at a time."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from itertools import batched
from typing import Any


async def scan(
    ask: Callable[[list[Any]], Awaitable[list[Any]]],
    command: str,
    kind: str,
    numbers: Iterable[int],
    together: int,
) -> AsyncIterator[list[tuple[int, list[bytes]]]]:
    """Each band's [key, score, ...] or bucket's [player, prefix, ...]; a large one's in parts.

    `ask` puts the question `scan`. What is there throughout is given at least once.
    """
    for some in batched(numbers, together, strict=False):
        cursors = dict.fromkeys(some, b"0")
        while cursors:
            steps = [(command, f"{kind}{number}", cursor) for number, cursor in cursors.items()]
            results = list(zip(cursors, await ask(steps), strict=True))
            yield [(number, flat) for number, (_, flat) in results]
            cursors = {number: cursor for number, (cursor, _) in results if cursor != b"0"}
