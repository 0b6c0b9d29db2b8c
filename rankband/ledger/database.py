"""What the ledger asks of a database. The ledger's logic is plain functions of a Transaction."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from importlib.resources import files
from typing import Any, Protocol

from rankband.errors import FailedPrecondition

Row = tuple[Any, ...]
type Work[T] = Callable[[Transaction], T]
# The statement that stores some rows, the leaderboard or board they are of, and their partition.
Target = tuple[str, int, int]
Rows = dict[bytes, Row]
Lookup = Callable[[list[bytes], "Transaction"], Rows]

_SQL = files(__package__) / "sql"


class Run(Protocol):
    def __call__[T](self, work: Work[T], /) -> Awaitable[T]: ...


class Transaction(ABC):
    """Runs the statements of sql/ by name."""

    @cached_property
    def tick(self) -> int:
        """The place in the feed of this change to the catalog."""
        return int(self.value("next_tick"))

    def value(self, name: str, *values: Any) -> Any:
        rows = self.rows(name, *values)
        return rows[0][0] if rows else None

    @abstractmethod
    def rows(self, name: str, *values: Any) -> list[Row]: ...

    @abstractmethod
    def change(self, name: str, *values: Any) -> int:
        """Gives the number of rows changed."""

    @abstractmethod
    def keyed(self, name: str, keys: Sequence[bytes], *values: Any) -> list[Row]:
        """Runs a statement over some keys, unless there are none."""

    @abstractmethod
    def bulk(self, name: str, flat: list[Any], width: int, *values: Any) -> list[Row]:
        """Runs a statement over rows of `width` values, unless there are none."""

    @abstractmethod
    def append(self, name: str, *values: Any) -> None:
        """Writes a row of a partition, at the latest when the transaction ends."""

    @abstractmethod
    def store(self, target: Target, rows: Rows) -> None:
        """Writes events or standings. Only `find` is sure to find them until `flushed`."""

    @abstractmethod
    def find(self, target: Target, keys: list[bytes], in_table: Lookup) -> Rows:
        """The stored rows of some keys, whether or not they are in their table yet."""

    def unmerged(self, target: Target, keys: Iterable[bytes]) -> Rows:
        """Committed rows that may not be in their table yet. A `scan` asks this, then the table."""
        return {}

    def unmerged_between(
        self, target: Target, first: bytes, end: bytes
    ) -> Iterable[tuple[bytes, Row]]:
        """The same for a range of keys, in no order. Of a key's rows the last is the latest."""
        return ()

    @abstractmethod
    def best_first(self, board_id: int, low: bytes, high: bytes, size: int) -> Iterator[Row]:
        """A board's standings in a range of prefixes, as the columns of Chunks.

        The database sorts, on disk if it must. It is a snapshot's last read, since it may end the
        snapshot once it has sorted.
        """

    def confirm_primary(self) -> None:
        """For a server with a synchronous standby. It fails if that may have been promoted."""
        raise NotImplementedError

    @abstractmethod
    def beside[T](self, run: Run, work: Work[T]) -> T:
        """`run(work)` from within this transaction, or as part of it where there is one writer."""


class Database(Protocol):
    """One ledger server. Every method raises Unavailable if it fails or does not answer.

    A write that raises Unavailable may have committed. After any other error it has not.
    """

    def read[T](self, work: Work[T], /) -> Awaitable[T]:
        """A short read. Each statement sees at least what the one before it saw."""

    def scan[T](self, work: Work[T], /) -> Awaitable[T]:
        """A read for a caller or a job, which may take long. No `read` waits for it."""

    def read_by_key[T](self, work: Work[T], /) -> Awaitable[T]:
        """One statement that finds a few rows by key. It may run on the event loop itself."""

    def write[T](self, work: Work[T], /) -> Awaitable[T]:
        """A transaction, which is on disk when this returns. It must not lock partitions."""

    def write_partitions[T](self, work: Work[T], weight: int = 0, /) -> Awaitable[T]:
        """A write that locks partitions, and reaches their rows only by `store` and `find`.

        One with a weight, its number of events, may share a transaction with others. It must then
        return its refusals and not raise them, or the others are rolled back too.
        """

    def rewrite_partitions[T](self, work: Work[T], /) -> Awaitable[T]:
        """A write that locks partitions, and whose own statements see all that has been stored."""

    async def scrub(self) -> None:
        """Overwrites what has been deleted, as far as this database lets it be."""

    def snapshot(self) -> AbstractAsyncContextManager[Run]:
        """Reads that all see the database as the first of them did, while writes go on."""

    async def flush(self) -> None:
        """Afterwards any statement sees all that was stored before. Commits go on meanwhile."""

    def flushed(self) -> AbstractAsyncContextManager[None]:
        """Inside this, any statement sees all that has been stored. Commits may wait, so be quick.

        A database may keep stored rows in a log for a while, and write them to their tables later.
        """

    async def close(self) -> None:
        """Ends every connection. All that was committed stays."""


def statements_of(dialect: str) -> dict[str, str]:
    """The shared statements and a dialect's own. `{name}` in one stands for another."""
    sources = [file for at in (_SQL, _SQL / dialect) for file in at.iterdir() if file.is_file()]
    found = {
        name: re.sub(r"^--.*\n", "", text, flags=re.M).strip()
        for file in sources
        for name, text in re.findall(r"^-- name: (\w+)\n(.*?);$", file.read_text(), re.M | re.S)
    }

    def whole(text: str) -> str:
        return re.sub(
            r"\{(\w+)\}", lambda one: whole(found[one[1]]) if one[1] in found else one[0], text
        )

    return {name: whole(text) for name, text in found.items()}


def migrations_of(dialect: str) -> list[str]:
    """The format of a ledger is the number of these that it has had."""
    found = sorted((_SQL / dialect / "migrations").iterdir(), key=lambda file: file.name)
    return [file.read_text() for file in found]


def refuse_newer_format(what: object, found: int, known: int) -> None:
    if found > known:
        raise FailedPrecondition(
            f"{what} has format {found}, and this Rankband knows formats up to {known}:"
            " upgrade Rankband"
        )


def flatten(rows: Iterable[tuple[bytes, Row]]) -> list[Any]:
    flat: list[Any] = []
    for key, row in rows:
        flat.append(key)
        flat += row
    return flat
