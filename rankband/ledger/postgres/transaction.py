"""The ledger's statements on a PostgreSQL connection.

The ledger's logic is written once, as plain functions. Here they run on the event loop, and
greenback suspends them at each statement.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count
from typing import Any

import orjson
from greenback import await_

from rankband.ledger.database import (
    Lookup,
    Row,
    Rows,
    Run,
    Target,
    Transaction,
    Work,
    statements_of,
)
from rankband.ledger.postgres.session import ANSWER_SECONDS, ServerChanged, Session
from rankband.ledger.postgres.writes import Writes, arguments_of
from rankband.model.events import ID_SEPARATOR

_INSTANT = {"feed_state", "await_standby", "clock", "tick"}


def _numbered(statement: str) -> str:
    numbers = count(1)
    return re.sub(r"\?(\d*)", lambda found: f"${found[1] or next(numbers)}", statement)


STATEMENTS = {name: _numbered(text) for name, text in statements_of("postgres").items()}


@cache
def _literal_places(name: str) -> list[int]:
    return [int(one) - 1 for one in re.findall(r"\$(\d+)::text::\w+\[\]", STATEMENTS[name])]


def with_literals(name: str, values: Sequence[Any]) -> list[Any]:
    """asyncpg takes five times as long over a long array as this does.

    JSON quotes text as PostgreSQL's arrays do, but for control characters, which names never have.
    """
    values = list(values)
    for place in _literal_places(name):
        values[place] = f"{{{orjson.dumps(values[place])[1:-1].decode()}}}"
    return values


class PostgresTransaction(Transaction):
    def __init__(self, connection: Session) -> None:
        self.connection = connection
        self.writes = Writes()

    def rows(self, name: str, *values: Any) -> list[Row]:
        timeout = ANSWER_SECONDS if name in _INSTANT else None
        found = await_(self.connection.fetch(STATEMENTS[name], *values, timeout=timeout))
        return list(map(tuple, found))

    def change(self, name: str, *values: Any) -> int:
        status = await_(self.connection.execute(STATEMENTS[name], *values))
        return int(status.rpartition(" ")[2])

    def keyed(self, name: str, keys: Sequence[bytes], *values: Any) -> list[Row]:
        return self.rows(name, keys, *values) if keys else []

    def bulk(self, name: str, flat: list[Any], width: int, *values: Any) -> list[Row]:
        columns = (flat[column::width] for column in range(width))
        return self.rows(name, *columns, *values) if flat else []

    def append(self, name: str, *values: Any) -> None:
        self.writes.appended.append((name, values))

    def store(self, target: Target, rows: Rows) -> None:
        if rows:
            self.writes.stored.append((target, rows))

    def find(self, target: Target, keys: list[bytes], in_table: Lookup) -> Rows:
        return in_table(keys, self)

    def best_first(self, board_id: int, low: bytes, high: bytes, size: int) -> Iterator[Row]:
        cursor = await_(self.connection.cursor(STATEMENTS["sort_standings"], board_id, low, high))
        while rows := await_(cursor.fetch(size)):
            players, prefixes, matches, moved = zip(*rows, strict=True)
            join = ID_SEPARATOR.join
            yield join(players), b"".join(prefixes), join(matches), "".join(moved)

    def confirm_primary(self) -> None:
        if not self.rows("await_standby", ANSWER_SECONDS):
            raise ServerChanged("its synchronous standby does not answer, and may have replaced it")

    def beside[T](self, run: Run, work: Work[T]) -> T:
        return await_(run(work))

    async def send_writes(self) -> None:
        if self.writes:
            arguments = with_literals("write_partitions", arguments_of({0: self.writes}))
            await self.connection.execute(STATEMENTS["write_partitions"], *arguments)
