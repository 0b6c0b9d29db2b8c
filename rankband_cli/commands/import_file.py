"""import."""

import codecs
import time
from collections.abc import Iterable
from itertools import chain, repeat
from pathlib import Path
from zoneinfo import ZoneInfo

import click
from rich.console import Console

from rankband.client.connection import Connection
from rankband.errors import InvalidArgument, RankbandError
from rankband.v1.admin_pb2 import PublishRevisionsRequest
from rankband.v1.leaderboard_pb2 import GetFormatResponse, ScoreEvent, SubmitScoresRequest
from rankband_cli.connecting import client_command, only_period_option
from rankband_cli.file_formats import format_of, format_option
from rankband_cli.importing.events import Batch, Mapping, batches
from rankband_cli.importing.sources import open_table
from rankband_cli.importing.upload import Summary, check_right_to_name, may_backfill, upload
from rankband_cli.output import count, print_json, print_table, printable
from rankband_cli.values import format_score, format_time, parse_score

_FAILURES_SHOWN = 20
_EVENTS_SHOWN = 5


def _check_encoding(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        "".encode(name)
        # This codec is UTF-8 that skips a byte-order mark.
        return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name
    except LookupError as error:
        raise click.BadParameter(str(error)) from None


@click.command("import")
@click.argument("leaderboard")
@click.argument(
    "file", type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
)
@click.option("--player", metavar="COL", required=True, help="The column of player ids.")
@click.option("--points", metavar="COL", help="The column of points.")
@click.option("--each", metavar="N", help="The points that every row is worth.")
@click.option("--time", "time_column", metavar="COL", help="The column of game times.")
@click.option("--match", metavar="COL", help="The column of match ids.")
@click.option("--subscore", metavar="COL", help="The column of subscores.")
@click.option("--region", metavar="COL", help="The column of regions.")
@click.option("--name", metavar="COL", help="The column of display names, for players' profiles.")
@format_option
@click.option("--dry-run", is_flag=True, help="Read and check the file, and send nothing.")
@click.option("--time-format", help="Settles a date like 03/04/2026: %d/%m/%Y. Or unix.")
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
    subscore: str | None,
    region: str | None,
    name: str | None,
    format: str | None,
    dry_run: bool,
    time_format: str | None,
    decimal_mark: str | None,
    encoding: str,
    only_periods: tuple[str, ...],
    no_history: bool,
    as_json: bool,
) -> None:
    """Record every row of FILE as an event: CSV or TSV with a header, JSON Lines or Parquet.

    A FILE of - is standard input.

    Importing a file again, or a longer version of it, adds only what is new. Identical rows
    within a file each count. Bad rows are listed, and the exit status is then 1.

    With an admin key, rows from past periods fill those periods' frozen boards.
    """
    if (points is None) == (each is None):
        raise click.UsageError("give either --points COL or --each N")
    form = connection.format_of(leaderboard)
    worth = 0 if each is None else parse_score(each, form.decimals)
    mapping = Mapping(
        player,
        points,
        worth,
        time_column,
        match,
        time_format,
        decimal_mark,
        only_periods,
        subscore,
        region,
        name,
    )
    if name and not dry_run:
        check_right_to_name(connection)
    backfill = (
        time_column is not None
        and not (no_history or dry_run)
        and may_backfill(connection, leaderboard)
    )
    template = SubmitScoresRequest(
        leaderboard=leaderboard, backfill=backfill, return_results=bool(name)
    )
    summary, started, console = Summary(), time.monotonic(), Console(stderr=True)
    unreadable: InvalidArgument | None = None
    try:
        format = format_of(file, format)
        with open_table(file, format, encoding, mapping.columns(), summary.note_bad_row) as table:
            requests = batches(table, mapping, template, form, summary.note_bad_row)
            if dry_run:
                _rehearse(requests, summary, form, as_json)
                return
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
        if dry_run or not summary.rows:
            raise
        _report(summary, started, as_json)
        raise click.ClickException(
            f"{error}. The import stopped there; it is safe to repeat"
        ) from None
    _report(summary, started, as_json)
    _fail_for_bad_rows(summary)


def _rehearse(
    requests: Iterable[Batch], summary: Summary, form: GetFormatResponse, as_json: bool
) -> None:
    good, first = 0, list[tuple[ScoreEvent, str]]()
    for batch in requests:
        good += len(batch.lines)
        names = chain(batch.names, repeat(""))
        first = first or list(zip(batch.request.events[:_EVENTS_SHOWN], names, strict=False))
    if as_json:
        print_json(
            {
                "rows": good + summary.failed,
                "failed": summary.failed,
                "failures": _failures(summary),
            }
        )
    else:
        zone = ZoneInfo(form.time_zone)
        print_table(
            ["Player", ">Points", f"Played ({zone})", ">Subscore", "Region", "Name"],
            (
                [
                    event.player_id,
                    format_score(event.points, form.decimals),
                    format_time(event.played_at, zone)
                    if event.HasField("played_at")
                    else "on arrival",
                    str(event.subscore or ""),
                    event.region,
                    name,
                ]
                for event, name in first
            ),
        )
        _print_failures(summary)
        click.echo(
            f"{count(good, 'row')} can be read, and {summary.failed:,} cannot. Nothing was sent."
        )
    _fail_for_bad_rows(summary)


def _fail_for_bad_rows(summary: Summary) -> None:
    if summary.failed:
        line, cause = min(summary.failures)
        raise click.ClickException(
            f"{count(summary.failed, 'row')} failed, the first on line {line}: {printable(cause)}."
            " Fix that and import the file again"
        )


def _failures(summary: Summary) -> list[dict[str, object]]:
    return [{"line": line, "message": cause} for line, cause in sorted(summary.failures)]


def _print_failures(summary: Summary) -> None:
    for line, cause in sorted(summary.failures)[:_FAILURES_SHOWN]:
        click.echo(f"line {line}: {printable(cause)}", err=True)
    if summary.failed > _FAILURES_SHOWN:
        click.echo(f"and {summary.failed - _FAILURES_SHOWN:,} more", err=True)


def _report(summary: Summary, started: float, as_json: bool) -> None:
    if as_json:
        print_json(
            {
                "rows": summary.rows,
                "added": summary.added,
                "duplicates": summary.duplicates,
                "failed": summary.failed,
                "too_late": summary.too_late,
                "revised_boards": summary.revised_boards,
                "failures": _failures(summary),
            }
        )
        return
    _print_failures(summary)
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
