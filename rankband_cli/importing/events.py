"""Turns the rows of a table into batches of events."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from zoneinfo import ZoneInfo

from rankband import limits
from rankband.clock import set_time
from rankband.errors import InvalidArgument, quoted
from rankband.model.rules import check_id
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.importing.row_ids import RowIds
from rankband_cli.importing.table import Table
from rankband_cli.values import format_score, in_zone, parse_score, parse_time

_REMEMBERED_VALUES = 1 << 16


@dataclass(frozen=True)
class Mapping:
    """Which columns make an event. Without `points`, a row is worth `each`."""

    player: str
    points: str | None
    each: int
    time: str | None
    match: str | None
    time_format: str | None
    decimal_mark: str | None
    only_periods: tuple[str, ...]

    def columns(self) -> list[str]:
        named = self.player, self.points, self.time, self.match
        return [name for name in named if name is not None]


def batches(
    table: Table,
    mapping: Mapping,
    template: pb.SubmitScoresRequest,
    form: pb.GetFormatResponse,
    on_bad_row: Callable[[int, str], None],
) -> Iterator[tuple[pb.SubmitScoresRequest, list[int]]]:
    """Requests, each with the line that every event came from."""
    convert = _converter(table, mapping, form)
    request, lines = copy(template), []
    for line, cells in table.rows():
        try:
            player, match, points, at = convert(cells)
        except InvalidArgument as problem:
            on_bad_row(line, str(problem))
            continue
        event = request.events.add()
        event.player_id, event.match_id, event.points = player, match, points
        if at is not None:
            set_time(event.played_at, at)
        if mapping.only_periods:
            event.only_periods.extend(mapping.only_periods)
        lines.append(line)
        if len(lines) == limits.BATCH_EVENTS:
            yield request, lines
            request, lines = copy(template), []
    if lines:
        yield request, lines


def _converter(
    table: Table, mapping: Mapping, form: pb.GetFormatResponse
) -> Callable[[list[str]], tuple[str, str, int, int | None]]:
    zone, width = ZoneInfo(form.time_zone), len(table.columns)
    named_width = max(index for index, name in enumerate(table.columns) if name) + 1
    player_at = table.index_of(mapping.player)
    points_at, time_at, match_at = (
        None if name is None else table.index_of(name)
        for name in (mapping.points, mapping.time, mapping.match)
    )
    row_ids = RowIds(table.columns, player_at)
    # Where commas part the cells, 61.250 on a leaderboard with three decimals is no thousand.
    point_is_decimal = table.delimiter == "," and form.decimals >= 3

    @lru_cache(_REMEMBERED_VALUES)
    def read_points(text: str) -> tuple[int, str]:
        mark = mapping.decimal_mark or ("." if point_is_decimal and "," not in text else None)
        try:
            units = parse_score(text, form.decimals, mark)
        except InvalidArgument as problem:
            raise InvalidArgument(f"column {quoted(mapping.points or '')}: {problem}") from None
        return units, format_score(units, form.decimals)

    @lru_cache(_REMEMBERED_VALUES)
    def read_time(text: str) -> tuple[int, str]:
        try:
            moment = parse_time(text, mapping.time_format)
        except InvalidArgument as problem:
            hint = "" if mapping.time_format else "; give its --time-format, such as %d/%m/%Y"
            raise InvalidArgument(f"column {quoted(mapping.time or '')}: {problem}{hint}") from None
        return in_zone(moment, zone), moment.isoformat()

    def convert(cells: list[str]) -> tuple[str, str, int, int | None]:
        if len(cells) != width and (len(cells) < named_width or any(cells[width:])):
            raise InvalidArgument(f"it has {len(cells)} cells, and the header has {width}")
        player, points, at = cells[player_at], mapping.each, None
        check_id("the player", player.encode())
        match = "" if match_at is None else cells[match_at]
        # Values go back in their plain spelling, which is what a row's id is made from.
        if points_at is not None:
            points, cells[points_at] = read_points(cells[points_at])
        if time_at is not None:
            at, cells[time_at] = read_time(cells[time_at])
        if match_at is None:
            return player, row_ids.next_id(player, cells), points, at
        check_id("the match", match.encode())
        return player, match, points, at

    return convert
