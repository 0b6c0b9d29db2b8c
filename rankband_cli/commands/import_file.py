"""import."""

import codecs
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click
from rich.console import Console

from rankband import limits
from rankband.client.blocking import Client
from rankband.errors import (
    InvalidArgument,
    PermissionDenied,
    RankbandError,
    Unauthenticated,
    Unimplemented,
)
from rankband.model.rules import check_at_most
from rankband.v1.admin_pb2 import PublishRevisionsRequest
from rankband.v1.leaderboard_pb2 import (
    FindEventsRequest,
    GetFormatResponse,
    ScoreEvent,
    SubmitScoresRequest,
)
from rankband_cli.connecting import client_command, only_period_option
from rankband_cli.file_formats import format_of, format_option
from rankband_cli.importing.events import EventBatch, Mapping, batches
from rankband_cli.importing.sources import InputFile, open_table
from rankband_cli.importing.staging import Ambiguous, Staging
from rankband_cli.importing.summary import Summary
from rankband_cli.importing.upload import check_right_to_name, may_backfill, upload
from rankband_cli.output import count, print_columns, print_json, wants_json
from rankband_cli.values import format_time, parse_score, score_in

_EVENTS_SHOWN = 5
_OUTAGE_SECONDS = 10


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
@click.option("--time", metavar="COL", help="The column of game times.")
@click.option("--match", metavar="COL", help="The column of match ids.")
@click.option("--subscore", metavar="COL", help="The column of subscores.")
@click.option("--region", metavar="COL", help="The column of regions.")
@click.option(
    "--group", "groups", metavar="COL", multiple=True, help="A column of groups. May be repeated."
)
@click.option("--name", metavar="COL", help="The column of display names, for players' profiles.")
@click.option(
    "--source",
    metavar="NAME",
    default="",
    help="Without --match: this file's rows are apart from those of any other name, or of none."
    " Give the same name whenever you import it again.",
)
@click.option(
    "--overlap",
    type=click.Choice(["skip", "edited"]),
    help="Settles a file that partly overlaps an earlier one. skip adds each row that is not"
    " recorded; edited also leaves out old rows with a change in a column that is not imported.",
)
@format_option("csv", "tsv", "xlsx", "json", "jsonl", "parquet")
@click.option(
    "--sheet",
    "--array",
    "part",
    metavar="NAME",
    help="The workbook's sheet or the JSON array to read, where several have the columns.",
)
@click.option("--round", "rounding", is_flag=True, help="Round points to the board's decimals.")
@click.option(
    "--totals-rows",
    type=click.Choice(["skip", "keep"]),
    help="Settles a row named like Total. skip leaves it out even if it is not the sum of the"
    " others; keep takes every such row for a player's.",
)
@click.option("--dry-run", is_flag=True, help="Read and check the file, and record nothing.")
@click.option(
    "--time-format",
    help="Settles a date like 03/04/2026: %d/%m/%Y."
    " Or unix, or serial for a spreadsheet's count of days.",
)
@click.option("--decimal-mark", type=click.Choice([".", ","]), help="Settles a number like 1,234.")
@click.option("--encoding", default="utf-8", show_default=True, callback=_check_encoding)
@only_period_option
@click.option(
    "--no-history", is_flag=True, help="Leave frozen boards alone, even with an admin key."
)
@client_command
def import_file(
    client: Client,
    leaderboard: str,
    file: Path,
    each: str | None,
    overlap: str | None,
    format: str | None,
    part: str | None,
    dry_run: bool,
    encoding: str,
    no_history: bool,
    **options: Any,
) -> None:
    """Record every row of FILE as an event.

    FILE is CSV, TSV or a workbook with a header, or JSON, JSON Lines or Parquet. A FILE of - is
    standard input.

    Importing a file again, or a longer version of it, adds only what is new. Identical rows
    within a file each count. Without --match, a file that only partly overlaps an earlier one is
    refused until --source or --overlap settles it. Bad rows are listed, and the exit status is 1.
    Totals rows, and rows with DNF or the like for a score, are listed and left out.

    With an admin key, rows from past periods fill those periods' frozen boards.
    """
    mapping = Mapping(**options)
    match, name, source = mapping.match, mapping.name, mapping.source
    if (mapping.points is None) == (each is None):
        raise click.UsageError("give either --points COL or --each N")
    if match is not None and (source or overlap):
        raise click.UsageError("--source and --overlap are for files without --match")
    format = format or format_of(file)
    opened = InputFile(file, format or "csv", encoding, part)
    if part is not None and format not in ("xlsx", "json"):
        raise click.UsageError("--sheet is for a workbook, and --array for JSON")
    check_at_most("bytes in --source", len(source.encode()), limits.ID_BYTES)
    form = client.format_of(leaderboard)
    if mapping.groups and (form.divisions or not form.has_groups):
        raise click.UsageError("--group needs a leaderboard that was created with --grouping")
    if form.needs_group and not (form.divisions or mapping.groups):
        raise click.UsageError("this leaderboard ranks only within groups; give --group COL")
    # The service is there, so a long import now waits for it to restart or fail over.
    client.set_outage_timeout(_OUTAGE_SECONDS)
    if each is not None:
        units = parse_score(each, form.decimals, is_duration=form.is_duration)
        mapping = replace(mapping, each=units)
    if name and not dry_run:
        check_right_to_name(client)
    backfill = (
        mapping.time is not None
        and not (no_history or dry_run)
        and may_backfill(client, leaderboard)
    )
    template = SubmitScoresRequest(
        leaderboard=leaderboard, backfill=backfill, return_results=bool(name)
    )
    summary, started, console = Summary(), time.monotonic(), Console(stderr=True)
    unreadable: list[InvalidArgument] = []

    def readable(requests: Iterable[EventBatch]) -> Iterator[EventBatch]:
        """What precedes an unreadable line is still recorded and published."""
        try:
            yield from requests
        except InvalidArgument as error:
            if dry_run:
                raise
            unreadable.append(error)

    try:
        with ExitStack() as stack:
            staging = None
            if match is None and (not dry_run or _may_compare(client, leaderboard)):
                scratch = stack.enter_context(tempfile.TemporaryFile())
                staging = Staging(client, leaderboard, source, scratch)
            reading = stack.enter_context(ExitStack())
            try:
                table = reading.enter_context(
                    open_table(opened, mapping.columns(), summary.failed.add)
                )
            except InvalidArgument as error:
                hint = "" if format else ". It was read as CSV; --format names another format"
                raise InvalidArgument(f"{error}{hint}") from None
            summary.row_noun = table.row_noun
            ahead = reading.enter_context(tempfile.TemporaryFile())
            requests = readable(batches(table, mapping, template, form, ahead, summary.note))
            if staging:
                staging.read(requests)
                reading.close()
                staging.resolve_overlap(overlap, table.row_noun)
                requests = staging.batches()
            if dry_run:
                _rehearse(requests, summary, form)
                return
            if staging:
                _record_edited(client, staging, table.row_noun)
            upload(client, requests, summary, in_order=mapping.time is None)
        if backfill:
            with console.status("Writing frozen boards"):
                request = PublishRevisionsRequest(leaderboard=leaderboard)
                summary.revised_boards = client.call(request).boards
        if unreadable:
            raise unreadable[0]
    except Ambiguous as error:
        # Rows that could not be read may be all that the file lacks.
        summary.print_rows()
        raise (unreadable[0] if unreadable else error) from None
    except RankbandError as error:
        if dry_run or not summary.rows:
            raise
        _report(summary, started)
        raise click.ClickException(
            f"{error}. The import stopped there; it is safe to repeat"
        ) from None
    _report(summary, started)
    if match is None and summary.duplicates and not (wants_json() or source or overlap):
        click.echo("If those recorded are new results that look the same, use --source NAME.")
    summary.fail_for_bad_rows()


def _may_compare(client: Client, leaderboard: str) -> bool:
    """A dry run needs no write key."""
    try:
        client.call(FindEventsRequest(leaderboard=leaderboard))
    except PermissionDenied, Unauthenticated, Unimplemented:
        click.echo("Not compared with earlier files, which takes the right to write.", err=True)
        return False
    return True


def _record_edited(client: Client, staging: Staging, row_noun: str) -> None:
    """Before any other row, so that an import that is cut off cannot count them later."""
    summary = Summary(row_noun=row_noun)
    upload(client, staging.edited_batches(), summary, in_order=True)
    summary.fail_for_bad_rows()


def _rehearse(requests: Iterable[EventBatch], summary: Summary, form: GetFormatResponse) -> None:
    first, names = list[ScoreEvent](), list[str]()
    for batch in requests:
        if not summary.readable:
            first, names = batch.request.events[:_EVENTS_SHOWN], batch.names[:_EVENTS_SHOWN]
        summary.readable += len(batch.lines)
    if wants_json():
        print_json(summary.reading_as_json())
    else:
        zone = ZoneInfo(form.time_zone)
        columns = {
            "Player": [event.player_id for event in first],
            ">Points": [score_in(form, event.points) for event in first],
            f"Played ({zone})": [
                format_time(event.played_at, zone) if event.HasField("played_at") else "on arrival"
                for event in first
            ],
            ">Subscore": [str(event.subscore or "") for event in first],
            "Region": [event.region for event in first],
            "Groups": [", ".join(event.groups) for event in first],
            "Name": names or [""] * len(first),
        }
        print_columns(columns, optional=["Groups"])
        summary.print_rows()
        click.echo(
            f"{count(summary.readable, 'row')} can be read, and {summary.failed.count:,} cannot."
            " Nothing was sent."
        )
        summary.print_left_out()
    summary.fail_for_bad_rows()


def _report(summary: Summary, started: float) -> None:
    if wants_json():
        counts = "added", "duplicates", "too_late", "revised_boards"
        print_json(summary.reading_as_json() | {name: getattr(summary, name) for name in counts})
        return
    summary.print_rows()
    click.echo(
        f"Read {count(summary.rows, 'row')} in {time.monotonic() - started:.1f} s:"
        f" {summary.added:,} added, {summary.duplicates:,} already recorded,"
        f" {summary.failed.count:,} failed."
    )
    summary.print_left_out()
    if summary.revised_boards:
        click.echo(f"Wrote a new revision of {count(summary.revised_boards, 'frozen board')}.")
    if summary.too_late:
        click.echo(
            f"{count(summary.too_late, 'row')} came too late for a frozen board;"
            " an admin key, without --no-history, fills those in."
        )
