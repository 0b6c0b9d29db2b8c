"""Rows that wait to be written to partitions, as the arguments of `write_partitions`."""

from typing import Any

from rankband.ledger.database import Row, Rows, Target

# The statement's parts in order, with the number of values in a row of each.
_WIDTHS = {
    "accepted": 5,
    "save_stamp": 3,
    "insert_events": 12,
    "save_standings": 6,
    "delete_standing": 3,
    "save_head": 4,
    "insert_batch": 5,
    "save_league_rows": 4,
}


class Writes:
    """One transaction's. They go in one statement, since a round trip costs more than any."""

    def __init__(self) -> None:
        self.appended: list[tuple[str, Row]] = []
        self.stored: list[tuple[Target, Rows]] = []

    def __bool__(self) -> bool:
        return bool(self.appended or self.stored)


def arguments_of(by_commit: dict[int, Writes]) -> list[list[Any]]:
    """A list for each column of each part. The first has the number of each row's commit."""
    parts = {name: [list[Any]() for _ in range(1 + width)] for name, width in _WIDTHS.items()}
    for commit, writes in by_commit.items():
        for name, row in writes.appended:
            for column, value in zip(parts[name], (commit, *row), strict=True):
                column.append(value)
        for (name, *where), rows in writes.stored:
            same = ([value] * len(rows) for value in (commit, *where))
            columns = *same, rows, *zip(*rows.values(), strict=True)
            for column, values in zip(parts[name], columns, strict=True):
                column += values
    return [column for part in parts.values() for column in part]
