"""export and results."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterator
from decimal import Decimal
from itertools import batched
from pathlib import Path
from typing import Any, BinaryIO

import click

from rankband import limits
from rankband.client.blocking import Client
from rankband.clock import to_datetime
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.connecting import UINT32, client_command, ranking_options
from rankband_cli.data_folder import replacing
from rankband_cli.entries import move_text
from rankband_cli.file_formats import (
    EXPORTED_COLUMNS,
    as_spreadsheet_text,
    format_of,
    format_option,
)
from rankband_cli.output import count, exit_if_json
from rankband_cli.values import format_score

_TEXTS = "player_id", "display_name", "tier", "group", "move"
# A spreadsheet would take 1:23 for hours and minutes, so it is written as 0:01:23.
_MINUTES_AND_SECONDS = re.compile(r"(-?)([0-9]+):([0-9]+)")
_PAGES_PER_ROW_GROUP = 50

_Pages = Iterator[list[dict[str, Any]]]


_format_option = format_option("csv", "tsv", "jsonl", "parquet")
_file_argument = click.argument(
    "file", default="-", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path)
)


@click.command()
@click.argument("leaderboard")
@_file_argument
@_format_option
@click.option("--all-groups", is_flag=True, help="Every group, one after another.")
@client_command
@ranking_options
def export(client: Client, leaderboard: str, file: Path, format: str | None, **board: Any) -> None:
    """Write a whole board to FILE, or to standard output, best first, as it stood at one moment."""
    form = client.format_of(leaderboard)
    is_all = board["all_groups"] or (form.needs_group and not (board["group"] or board["totals"]))
    _write(client.export(leaderboard, **board), form, is_all, file, format)


@click.command()
@click.argument("leaderboard")
@_file_argument
@_format_option
@click.option("--revision", type=UINT32, help="As a notice gives it. Default: the latest.")
@client_command
@ranking_options
def results(client: Client, leaderboard: str, file: Path, format: str | None, **board: Any) -> None:
    """Write one revision of a frozen board, with all its groups, to FILE or to standard output."""

    def entries() -> Iterator[pb.Entry]:
        for row in client.results(leaderboard, **board):
            row.entry.group = row.group
            yield row.entry

    form = client.format_of(leaderboard)
    _write(entries(), form, form.has_groups and not board["totals"], file, format)


def _write(
    entries: Iterator[pb.Entry],
    form: pb.GetFormatResponse,
    with_groups: bool,
    file: Path,
    format: str | None,
) -> None:
    kind = format or format_of(file) or "csv"
    if kind == "xlsx":
        raise click.UsageError("workbooks cannot be written; spreadsheets open a .csv file")
    decimals, columns, players = form.decimals, list(EXPORTED_COLUMNS), 0
    # Files for programs have seconds, which they can sort and add.
    as_times = form.is_duration and kind in ("csv", "tsv")
    if with_groups:
        columns.append("group")
    if form.divisions:
        columns.append("move")

    def pages() -> _Pages:
        nonlocal players
        for some in batched(entries, limits.PAGE_ENTRIES, strict=False):
            players += len(some)
            yield [_row(entry, columns, decimals, as_times) for entry in some]

    def write(output: BinaryIO) -> None:
        if kind == "parquet":
            _write_parquet(pages(), output, columns, decimals)
        else:
            _write_text(pages(), output, columns, "jsonl" if kind == "json" else kind)

    if file == Path("-"):
        write(sys.stdout.buffer)
        return
    with replacing(file) as partial, partial.open("wb") as output:
        write(output)
    exit_if_json({"players": players})
    click.echo(f"Wrote {count(players, 'player')} to {file}.")


def _row(entry: pb.Entry, columns: list[str], decimals: int, as_times: bool) -> dict[str, Any]:
    row = {name: getattr(entry, name) for name in columns}
    row["score"] = format_score(entry.score, decimals, as_times)
    if as_times and (short := _MINUTES_AND_SECONDS.fullmatch(row["score"])):
        row["score"] = "{}0:{:0>2}:{}".format(*short.groups())
    # A group's total has no time.
    at = entry.achieved_at.ToMicroseconds()
    row["achieved_at"] = to_datetime(at) if at or entry.HasField("achieved_at") else None
    if entry.move:
        row |= {"move": move_text(entry), "score": None if entry.unscored else row["score"]}
    return row


def _write_text(pages: _Pages, output: BinaryIO, columns: list[str], kind: str) -> None:
    text = io.TextIOWrapper(output, "utf-8", newline="", write_through=True)
    table = csv.writer(text, "excel-tab" if kind == "tsv" else "excel")
    texts = [name for name in columns if name in _TEXTS]
    try:
        if kind != "jsonl":
            table.writerow(columns)
        for row in (row for page in pages for row in page):
            row["achieved_at"] = row["achieved_at"] and row["achieved_at"].isoformat()
            if kind == "jsonl":
                # As strings, since many readers would round them.
                text.write(json.dumps(row | {"subscore": str(row["subscore"])}) + "\n")
            else:
                table.writerow(
                    (row | {name: as_spreadsheet_text(row[name]) for name in texts}).values()
                )
    finally:
        text.detach()


def _write_parquet(pages: _Pages, output: BinaryIO, columns: list[str], decimals: int) -> None:
    # Slow to import.
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {name: pa.string() if name in _TEXTS else pa.int64() for name in columns}
    types["achieved_at"] = pa.timestamp("us", "UTC")
    if decimals:
        types["score"] = pa.decimal128(19, decimals)
    schema = pa.schema(types)

    def as_table(page: list[dict[str, Any]]) -> Any:
        for row in page:
            row["score"] = row["score"] and (Decimal if decimals else int)(row["score"])
        return pa.Table.from_pylist(page, schema)

    with pq.ParquetWriter(output, schema, compression="zstd") as writer:
        for group in batched(map(as_table, pages), _PAGES_PER_ROW_GROUP, strict=False):
            writer.write_table(pa.concat_tables(group))
