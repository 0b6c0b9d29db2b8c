"""Turns the rows of a table into batches of events."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field
from typing import IO
from zoneinfo import ZoneInfo

from rankband import limits
from rankband.clock import set_time
from rankband.errors import InvalidArgument, quoted
from rankband.model.rules import check_at_most, check_group, check_id
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.importing.cells import Number, Rounded, SheetDate, SheetTime, Unusable
from rankband_cli.importing.dates import TimeColumn
from rankband_cli.importing.lookahead import Lookahead
from rankband_cli.importing.repeats import Repeats
from rankband_cli.importing.row_ids import RowDigests
from rankband_cli.importing.scores import ScoreColumn
from rankband_cli.importing.table import Table
from rankband_cli.importing.totals import Totals, may_be_totals
from rankband_cli.output import count

# From here on, several whole numbers are the same float.
_EXACT_FLOATS = 2**53


@dataclass(frozen=True)
class Mapping:
    """Which columns make an event. Without `points`, a row is worth `each`."""

    player: str
    points: str | None
    time: str | None
    match: str | None
    time_format: str | None
    decimal_mark: str | None
    only_periods: tuple[str, ...]
    subscore: str | None
    region: str | None
    name: str | None
    groups: tuple[str, ...]
    source: str
    rounding: bool
    totals_rows: str | None
    each: int = 0

    def columns(self) -> list[str]:
        named = (
            self.player,
            self.points,
            self.time,
            self.match,
            self.subscore,
            self.region,
            self.name,
            *self.groups,
        )
        return [name for name in named if name is not None]


@dataclass
class EventBatch:
    request: pb.SubmitScoresRequest
    # For each event, the line that it came from and the display name that it gives.
    lines: list[int]
    names: list[str] = field(default_factory=list)
    # Without a match column: its player, its id, and all that is imported of it as one text.
    players: list[str] = field(default_factory=list)
    matches: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)


def batches(
    table: Table,
    mapping: Mapping,
    template: pb.SubmitScoresRequest,
    form: pb.GetFormatResponse,
    scratch: IO[bytes],
    on_left_out: Callable[[int, InvalidArgument], None],
) -> Iterator[EventBatch]:
    lookahead = Lookahead(table.rows(), scratch)
    convert, rows, repeats = _converter(table, lookahead, mapping, form), iter(lookahead), Repeats()
    read_extras = _extras_reader(table, lookahead, mapping, form)
    group_indexes, is_full = list(map(table.index_of, mapping.groups)), True
    while is_full:
        batch, matches, is_full = EventBatch(copy(template), []), [], False
        add_event = batch.request.events.add
        for line, cells in rows:
            try:
                player, match, points, at = convert(cells)
                extras = read_extras and read_extras(cells)
                groups = _groups_in(cells, group_indexes, form) if group_indexes else None
            except InvalidArgument as problem:
                on_left_out(line, problem)
                continue
            event = add_event()
            event.player_id, event.points = player, points
            if at is not None:
                set_time(event.played_at, at)
            if extras:
                event.subscore, event.region, name = extras
                batch.names.append(name)
            if groups:
                event.groups.extend(groups)
            if mapping.only_periods:
                event.only_periods.extend(mapping.only_periods)
            if mapping.match is None:
                matches.append(match)
                batch.players.append(player)
                rest = f"{extras[0] or ''} {extras[1]}" if extras else " "
                rest += "".join(f"\x1f{name}" for name in groups) if groups else ""
                batch.results.append(f"{points} {at} {rest}\x1e{player}")
            else:
                event.match_id = match
            batch.lines.append(line)
            if is_full := len(batch.lines) == limits.BATCH_EVENTS:
                break
        if mapping.match is None:
            batch.matches = repeats.number(matches)
            for event, match in zip(batch.request.events, batch.matches, strict=True):
                event.match_id = match
        if batch.lines:
            yield batch


def _groups_in(cells: list[str], indexes: list[int], form: pb.GetFormatResponse) -> list[str]:
    """An empty cell names none."""
    names = sorted({cells[at] for at in indexes} - {""})
    for name in names:
        check_group("the group", name)
    if form.needs_group and not names:
        raise InvalidArgument("it names no group")
    return names


def _extras_reader(
    table: Table, rows: Lookahead, mapping: Mapping, form: pb.GetFormatResponse
) -> Callable[[list[str]], tuple[int, str, str]] | None:
    columns = mapping.subscore, mapping.region, mapping.name
    indexes = [None if name is None else table.index_of(name) for name in columns]
    subscores = mapping.subscore and ScoreColumn(
        table, rows, mapping.subscore, mapping.decimal_mark
    )
    regions = {region.casefold(): region for region in form.regions} | {r: r for r in form.regions}

    def read(cells: list[str]) -> tuple[int, str, str]:
        subscore, written, name = ("" if at is None else cells[at] for at in indexes)
        region = regions.get(written) or regions.get(written.casefold(), "")
        if written and not region:
            raise InvalidArgument(f"the leaderboard has no region {quoted(written)}")
        check_at_most("bytes in the name", len(name.encode()), limits.NAME_BYTES)
        return subscores.read(subscore)[0] if subscores else 0, region, name

    return None if columns == (None, None, None) else read


def _converter(
    table: Table, rows: Lookahead, mapping: Mapping, form: pb.GetFormatResponse
) -> Callable[[list[str]], tuple[str, str, int, int | None]]:
    """Without a match column, it gives the row's digest as the match."""
    named_width = max((at + 1 for at, name in enumerate(table.columns) if name), default=0)
    player_at = table.index_of(mapping.player)
    time_at, match_at = (
        None if name is None else table.index_of(name) for name in (mapping.time, mapping.match)
    )
    digests = RowDigests(table.columns, player_at, mapping.source)
    scores = None
    if mapping.points is not None:
        rules = form.decimals, form.is_duration, mapping.rounding
        scores = ScoreColumn(table, rows, mapping.points, mapping.decimal_mark, *rules)
    required = [at for at in (time_at, match_at) if at is not None]
    skips_doubtful, finds_totals = mapping.totals_rows == "skip", mapping.totals_rows != "keep"
    totals = Totals(rows, player_at, required, scores, skips_doubtful, mapping.rounding)
    names = mapping.player, mapping.match, mapping.region, mapping.name, *mapping.groups
    texts = [] if table.delimiter else [(table.index_of(name), name) for name in names if name]
    table.naming_indexes = sorted({index for index, _ in texts})
    people = {table.index_of(name) for name in (mapping.player, mapping.name) if name}

    times = None
    if mapping.time is not None:
        zone = ZoneInfo(form.time_zone)
        times = TimeColumn(
            rows, table.index_of(mapping.time), mapping.time, mapping.time_format, zone
        )

    def convert(cells: list[str]) -> tuple[str, str, int, int | None]:
        found, width = len(cells), len(table.columns)
        if found < width:
            cells += [""] * (width - found)
        if finds_totals and may_be_totals(cells[player_at], cells[0]):
            totals.check(cells)
        if found != width and (found < named_width or any(cells[width:])):
            raise InvalidArgument(f"it has {count(found, 'cell')}, and the header has {width}")
        for index, name in texts:
            if type(cells[index]) is not str:
                cells[index] = _as_text(cells[index], name, is_player=index in people)
        player, points, at = cells[player_at], mapping.each, None
        if not player:
            raise InvalidArgument(f"column {quoted(mapping.player)}: names no player")
        check_id("the player", player.encode())
        match = "" if match_at is None else cells[match_at]
        # Values go back in their plain spelling, which is what a row's id is made from.
        if scores:
            points, cells[scores.index] = scores.read(cells[scores.index])
        totals.count += 1
        totals.sum += points
        if times:
            at, cells[times.index] = times.read(cells[times.index])
        if match_at is None:
            return player, digests.of(player, cells), points, at
        check_id("the match", match.encode())
        return player, match, points, at

    return convert


def _as_text(cell: str, column: str, is_player: bool) -> str:
    """Of a cell that names something. As numbers, 7 and 7.0 are the same name."""
    problem = cell.problem if isinstance(cell, Unusable) else None
    if isinstance(cell, Number):
        if abs(float(cell)) >= _EXACT_FLOATS:
            problem = Rounded.problem
        elif "." in cell and "e" not in cell.lower():
            return cell.rstrip("0").removesuffix(".")
    elif is_player and isinstance(cell, SheetDate | SheetTime):
        problem = "is a date or a time in the workbook; enter it as text"
    if problem:
        raise InvalidArgument(f"column {quoted(column)}: {quoted(cell)} {problem}")
    return str(cell)
