"""What this process counts for Prometheus. No label holds a leaderboard's name or a player's."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

import prometheus_client as prometheus
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from rankband.errors import RankbandError

_SECONDS = 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10


class Timings:
    """The library's histogram takes locks, which would add a twentieth to the cost of a rank."""

    __slots__ = "counts", "seconds"

    def __init__(self) -> None:
        self.counts, self.seconds = [0] * (len(_SECONDS) + 1), 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(_SECONDS, seconds)] += 1
        self.seconds += seconds


class _CallTimings(Collector):
    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(
            "rankband_call_seconds", "Calls, and how long they took.", labels=["call"]
        )
        for call, timings in list(calls.items()):
            buckets = zip([*map(str, _SECONDS), "+Inf"], accumulate(timings.counts), strict=True)
            family.add_metric([call], list(buckets), timings.seconds)
        yield family


prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
calls: dict[str, Timings] = defaultdict(Timings)
prometheus.REGISTRY.register(_CallTimings())
call_errors = prometheus.Counter("rankband_call_errors", "Calls that failed.", ["call", "status"])
http_errors = prometheus.Counter("rankband_http_errors", "HTTP replies that were errors.", ["code"])
refusals = prometheus.Counter(
    "rankband_refusals", "Connections and input refused before any call.", ["protocol", "reason"]
)
commit_events = prometheus.Histogram(
    "rankband_commit_events", "Events in each commit.", buckets=[1, 4, 16, 64, 256, 1_024, 4_096]
)
locking_commits = prometheus.Counter(
    "rankband_locking_commits", "Commits on PostgreSQL that had to lock their partition first."
)
pruned_events = prometheus.Counter("rankband_pruned_events", "Events moved to the archive.")
commit_seconds = prometheus.Histogram(
    "rankband_commit_seconds", "Time to commit.", buckets=_SECONDS
)
forwarded_batches = prometheus.Counter(
    "rankband_forwarded_batches", "Batches handed to another router.", ["outcome"]
)
deliveries = prometheus.Counter("rankband_deliveries", "Notices posted to webhooks.", ["outcome"])
band_crossings = prometheus.Counter("rankband_band_crossings", "Players who changed bands.")
cache_lookups = prometheus.Counter(
    "rankband_cache_lookups", "Lookups in a router's caches.", ["cache"]
)
cache_misses = prometheus.Counter("rankband_cache_misses", "Those that missed.", ["cache"])
stale_replies = prometheus.Counter("rankband_stale_replies", "Replies that were marked stale.")


class _Given(Collector):
    def __init__(self, families: Iterable[prometheus.Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[prometheus.Metric]:
        return self._families


def as_text(families: Iterable[prometheus.Metric], **labels: str) -> bytes:
    """In Prometheus's format, with `labels` added to every sample."""
    families = list(families)
    for family in families if labels else ():
        family.samples = [one._replace(labels=one.labels | labels) for one in family.samples]
    return prometheus.generate_latest(_Given(families))


def count_error(call: str, error: RankbandError) -> None:
    call_errors.labels(call, error.status).inc()
