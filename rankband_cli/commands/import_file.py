"""import."""

import codecs
import time
from pathlib import Path

import click
import rich.progress
from rich.console import Console

from rankband.client.connection import Connection
from rankband.errors import InvalidArgument, RankbandError
from rankband.v1.admin_pb2 import PublishRevisionsRequest
from rankband.v1.leaderboard_pb2 import SubmitScoresRequest
from rankband_cli.connecting import client_command, only_period_option
from rankband_cli.importing.events import Mapping, batches
from rankband_cli.importing.table import Table
from rankband_cli.importing.upload import Summary, may_backfill, upload
from rankband_cli.output import count, print_json, printable
from rankband_cli.values import parse_score

_FAILURES_SHOWN = 20


def _check_encoding(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        "".encode(name)
        # This codec is UTF-8 that skips a byte-order mark.
        return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name
    except LookupError as error:
        raise click.BadParameter(str(error)) from None


@click.command("import")
@click.argument("leaderboard")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--player", metavar="COL", required=True, help="The column of player ids.")
@click.option("--points", metavar="COL", help="The column of points.")
@click.option("--each", metavar="N", help="The points that every row is worth.")
@click.option("--time", "time_column", metavar="COL", help="The column of game times.")
@click.option("--match", metavar="COL", help="The column of match ids.")
@click.option("--time-format", help="For times that are not year first: like %d/%m/%Y, or unix.")
@click.option("--decimal-mark", type=click.Choice([".", ","]), help="Settles a number like 1,234.")
@click.option("--encoding", default="utf-8", show_default=True, callback=_check_encoding)
@only_period_option
@click.option(
    "--no-history", is_flag=True, help="Leave frozen boards alone, even with an admin key."
)
@client_command
def import_file(
    connection: Connection,
    leaderboard: str,
    file: Path,
    player: str,
    points: str | None,
    each: str | None,
    time_column: str | None,
    match: str | None,
    time_format: str | None,
    decimal_mark: str | None,
    encoding: str,
    only_periods: tuple[str, ...],
    no_history: bool,
    as_json: bool,
) -> None:
    """Record every row of FILE, a CSV file with a header, as an event.

    Importing a file again, or a longer version of it, adds only what is new. Identical rows
    within a file each count. Bad rows are listed, and the exit status is then 1.

    With an admin key, rows from past periods fill those periods' frozen boards.
    """
    if (points is None) == (each is None):
        raise click.UsageError("give either --points COL or --each N")
    form = connection.format_of(leaderboard)
    worth = 0 if each is None else parse_score(each, form.decimals)
    mapping = Mapping(
        player, points, worth, time_column, match, time_format, decimal_mark, only_periods
    )
    backfill = time_column is not None and not no_history and may_backfill(connection, leaderboard)
    template = SubmitScoresRequest(leaderboard=leaderboard, backfill=backfill)
    summary, started, console = Summary(), time.monotonic(), Console(stderr=True)
    unreadable: InvalidArgument | None = None
    try:
        with rich.progress.open(
            file,
            "rt",
            encoding=encoding,
            newline="",
            description="Importing",
            console=console,
            transient=True,
            disable=not console.is_terminal,
        ) as text:
            table = Table(text, mapping.columns())
            requests = batches(table, mapping, template, form, summary.note_bad_row)
            try:
                upload(connection, requests, summary, in_order=time_column is None)
            except InvalidArgument as error:
                # What was added before the file turned unreadable is still published.
                unreadable = error
        if backfill:
            with console.status("Writing frozen boards"):
                request = PublishRevisionsRequest(leaderboard=leaderboard)
                summary.revised_boards = connection.admin.PublishRevisions(request).boards
        if unreadable:
            raise unreadable
    except RankbandError as error:
        if not summary.rows:
            raise
        _report(summary, started, as_json)
        raise click.ClickException(
            f"{error}. The import stopped there; it is safe to repeat"
        ) from None
    _report(summary, started, as_json)
    if summary.failed:
        line, cause = min(summary.failures)
        raise click.ClickException(
            f"{count(summary.failed, 'row')} failed, the first on line {line}: {printable(cause)}."
            " Fix that and import the file again"
        )


def _report(summary: Summary, started: float, as_json: bool) -> None:
    failures = sorted(summary.failures)
    if as_json:
        print_json(
            {
                "rows": summary.rows,
                "added": summary.added,
                "duplicates": summary.duplicates,
                "failed": summary.failed,
                "too_late": summary.too_late,
                "revised_boards": summary.revised_boards,
                "failures": [{"line": line, "message": cause} for line, cause in failures],
            }
        )
        return
    for line, cause in failures[:_FAILURES_SHOWN]:
        click.echo(f"line {line}: {printable(cause)}", err=True)
    if summary.failed > _FAILURES_SHOWN:
        click.echo(f"and {summary.failed - _FAILURES_SHOWN:,} more", err=True)
    click.echo(
        f"Read {count(summary.rows, 'row')} in {time.monotonic() - started:.1f} s:"
        f" {summary.added:,} added, {summary.duplicates:,} already recorded,"
        f" {summary.failed:,} failed."
    )
    if summary.revised_boards:
        click.echo(f"Wrote a new revision of {count(summary.revised_boards, 'frozen board')}.")
    if summary.too_late:
        click.echo(
            f"{count(summary.too_late, 'row')} came too late for a frozen board;"
            " an admin key, without --no-history, fills those in."
        )
