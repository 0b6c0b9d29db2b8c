"""Latencies in histograms, and whether the generator kept up."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from loadtest.generator.wire import BUSY_SHARE, Timings, count_statuses

PERCENTILES = 0, 25, 50, 75, 90, 95, 98, 99, 99.5, 99.8, 99.9, 99.95, 99.99, 100
_LONGEST_MICROS = 600_000_000
# A bucket keeps this many bits of a value, which is then right to within 1%.
_BITS = 8
_LATE_MS = 10


@dataclass(frozen=True)
class Latencies:
    calls: int
    # By gRPC status.
    failures: dict[str, int]
    # By percentile. Failed calls are in it too.
    ms: dict[str, float]

    @property
    def p99_ms(self) -> float:
        return self.ms["99"]

    @property
    def failed(self) -> int:
        return sum(self.failures.values())


class LatencyHistogram:
    def __init__(self, column: str = "latency") -> None:
        self._column = column
        # By the highest value of their bucket, in microseconds.
        self._calls: Counter[int] = Counter()
        self._statuses: Counter[str] = Counter()

    def add(self, timings: Timings) -> LatencyHistogram:
        self._statuses += count_statuses(timings)
        values, counts = np.unique(_buckets(timings[self._column]), return_counts=True)
        self._calls.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        return self

    def summary(self) -> Latencies:
        values, counts = zip(*sorted(self._calls.items()) or [(0, 1)], strict=True)
        micros = np.percentile(values, PERCENTILES, weights=counts, method="inverted_cdf")
        return Latencies(
            self._statuses.total(),
            {status: count for status, count in self._statuses.items() if status != "OK"},
            dict(zip(map(str, PERCENTILES), (micros / 1e3).tolist(), strict=True)),
        )


def _buckets(seconds: NDArray[np.void]) -> NDArray[np.int64]:
    micros = np.clip(seconds.astype(np.float64) * 1e6, 1, _LONGEST_MICROS).astype(np.int64)
    dropped: NDArray[np.int64] = np.maximum(np.frexp(micros)[1] - _BITS, 0)
    return micros | (1 << dropped) - 1


def generator_limit(cpu_share: float, lateness: Latencies | None = None, unsent: int = 0) -> str:
    """Why the figures are the generator's and not the service's, or nothing."""
    if unsent:
        return f"it could not send {unsent:,} calls"
    if cpu_share > BUSY_SHARE:
        return f"it used {cpu_share:.0%} of a core"
    if lateness and lateness.p99_ms > _LATE_MS:
        return f"it sent 1% of calls over {lateness.p99_ms:,.0f} ms late, which counts as latency"
    return ""
