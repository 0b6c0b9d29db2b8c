"""How the workers of one router reach each other, and give their metrics together."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import NamedTuple

from prometheus_client import Metric

from coordinator.gauges import gauge
from rankband import metrics

_ANSWER_SECONDS = 2
_FAMILY_START = b"# HELP "


class Worker(NamedTuple):
    # Only this user can enter it.
    folder: str
    # From 1.
    number: int
    siblings: int


def socket_path(folder: str, number: int, purpose: str) -> str:
    return f"{folder}/{number}.{purpose}"


class SharedMetrics:
    """Each sample is labelled with its worker, so that a restart resets only that one's counts."""

    def __init__(self, worker: Worker, families: Callable[[], Iterable[Metric]]) -> None:
        self._worker, self._families = worker, families

    async def serve(self) -> asyncio.Server:
        def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with closing(writer):
                writer.write(metrics.as_text(self._families(), worker=str(self._worker.number)))

        path = socket_path(self._worker.folder, self._worker.number, "metrics")
        return await asyncio.start_unix_server(answer, path)

    async def of_all(self) -> bytes:
        numbers = range(1, self._worker.siblings + 1)
        texts = await asyncio.gather(*map(self._ask, numbers))
        # The format wants a family's samples together, under one head of two lines.
        by_head: dict[bytes, list[bytes]] = defaultdict(list)
        for text in texts:
            for family in (b"\n" + text.rstrip()).split(b"\n" + _FAMILY_START)[1:]:
                about, kind, *samples = family.split(b"\n")
                by_head[_FAMILY_START + about + b"\n" + kind] += samples
        is_up = {str(number): bool(text) for number, text in zip(numbers, texts, strict=True)}
        up = gauge("worker_up", "Whether a worker gave its metrics.", is_up, "worker")
        lines = (line for head, samples in by_head.items() for line in (head, *samples))
        return b"\n".join([*lines, metrics.as_text([up])])

    async def _ask(self, number: int) -> bytes:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                path = socket_path(self._worker.folder, number, "metrics")
                reader, writer = await asyncio.open_unix_connection(path)
                with closing(writer):
                    return await reader.read()
        except OSError:
            return b""
