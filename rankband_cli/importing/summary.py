"""What became of a file's rows, and how that is reported."""

from dataclasses import dataclass, field
from typing import Any

import click

from rankband import limits
from rankband.errors import InvalidArgument
from rankband_cli.importing.scores import NoScore
from rankband_cli.importing.totals import TotalsRow
from rankband_cli.output import count, printable

_ROWS_SHOWN = 20


@dataclass
class NotImported:
    """How many rows, and the line and the cause of the first ones."""

    count: int = 0
    first: list[tuple[int, str]] = field(default_factory=list)

    def add(self, line: int, cause: str) -> None:
        self.count += 1
        if len(self.first) < limits.REPORTED_PROBLEMS:
            self.first.append((line, cause))

    def as_json(self) -> list[dict[str, Any]]:
        return [{"line": line, "message": cause} for line, cause in sorted(self.first)]


@dataclass
class Summary:
    added: int = 0
    duplicates: int = 0
    # Rows that were added, but not to every board.
    too_late: int = 0
    revised_boards: int = 0
    # In a dry run, the rows that would be sent.
    readable: int = 0
    failed: NotImported = field(default_factory=NotImported)
    unscored: NotImported = field(default_factory=NotImported)
    totals: NotImported = field(default_factory=NotImported)
    row_noun: str = "line"

    @property
    def good(self) -> int:
        return self.added + self.duplicates + self.readable

    @property
    def rows(self) -> int:
        return self.good + self.failed.count + self.unscored.count + self.totals.count

    def note(self, line: int, problem: InvalidArgument) -> None:
        kinds = {NoScore: self.unscored, TotalsRow: self.totals}
        kinds.get(type(problem), self.failed).add(line, str(problem))

    def reading_as_json(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "failed": self.failed.count,
            "failures": self.failed.as_json(),
            "unscored": self.unscored.count,
            "unscored_rows": self.unscored.as_json(),
            "totals": self.totals.count,
            "totals_rows": self.totals.as_json(),
        }

    def print_rows(self) -> None:
        for rows in (self.unscored, self.totals, self.failed):
            for line, cause in sorted(rows.first)[:_ROWS_SHOWN]:
                click.echo(f"{self.row_noun} {line}: {printable(cause)}", err=True)
            if rows.count > _ROWS_SHOWN:
                click.echo(f"and {rows.count - _ROWS_SHOWN:,} more", err=True)

    def print_left_out(self) -> None:
        if self.unscored.count:
            click.echo(f"Left out {count(self.unscored.count, 'row')} with no score.")
        if self.totals.count:
            click.echo(
                f"Left out {count(self.totals.count, 'totals row')};"
                " if that is wrong, give --totals-rows keep."
            )

    def fail_for_bad_rows(self) -> None:
        if self.failed.count:
            line, cause = min(self.failed.first)
            raise click.ClickException(
                f"{count(self.failed.count, 'row')} failed, the first on {self.row_noun} {line}:"
                f" {printable(cause)}. Fix that and import the file again"
            )
        if self.unscored.count and not self.good:
            raise click.ClickException("no row has a score; check the column given as --points")
