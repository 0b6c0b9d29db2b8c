"""Time, as microseconds since 1970 in UTC. Services are given their clock."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from google.protobuf.timestamp_pb2 import Timestamp

Clock = Callable[[], int]

SECOND_US = 1_000_000
DAY_US = 86_400 * SECOND_US
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def system_clock() -> int:
    return time.time_ns() // 1000


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def set_time(field: Timestamp, micros: int) -> None:
    """Quicker than Timestamp.FromMicroseconds, and leaves checking the range to the reader."""
    field.seconds = micros // SECOND_US
    field.nanos = micros % SECOND_US * 1000


def to_datetime(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND
