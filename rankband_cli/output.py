"""Tables and JSON. Players' text is shown as text: never as markup or terminal codes."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from rich.cells import cell_len

from rankband.v1.admin_pb2 import GetStatusResponse, RebalanceResponse
from rankband_cli.values import format_score

# In a table, a figure that cannot be had just now.
UNKNOWN = "?"
# Emoji and several scripts are written with these.
_JOINERS = "\u200c\u200d"
_SCORE_FIELDS = ("score", "best_score", "worst_score", "lowest_score", "highest_score", "points")


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c in _JOINERS else c.encode("unicode_escape").decode() for c in text
    )


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], optional: Sequence[str] = ()
) -> None:
    """A heading that starts with `>` is of a column aligned right. Nothing is cut to fit.

    An optional column is left out where it is empty.
    """
    lines = [[heading.lstrip(">") for heading in headings]]
    lines += ([printable(cell) for cell in row] for row in rows)
    widths = [
        max(map(cell_len, column)) if column[0] not in optional or any(column[1:]) else 0
        for column in zip(*lines, strict=True)
    ]
    for number, line in enumerate(lines):
        cells = []
        for heading, cell, width in zip(headings, line, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            if width:
                cells.append(padding + cell if heading.startswith(">") else cell + padding)
        click.secho("  ".join(cells).rstrip(), bold=number == 0)


def print_columns(columns: Mapping[str, Sequence[str]], optional: Sequence[str] = ()) -> None:
    """The same table, from each heading's cells."""
    print_table(list(columns), zip(*columns.values(), strict=True), optional)


def print_bands(
    bands: Sequence[RebalanceResponse.Band], decimals: int, is_duration: bool = False
) -> None:
    columns = {
        ">Band": [str(number) for number in range(len(bands))],
        ">Best score": [format_score(band.best_score, decimals, is_duration) for band in bands],
        ">Worst score": [format_score(band.worst_score, decimals, is_duration) for band in bands],
        ">Players": [f"{band.players:,}" for band in bands],
        "Nodes": [", ".join(band.nodes) for band in bands],
    }
    print_columns(columns)


def print_nodes(
    nodes: Sequence[GetStatusResponse.Node], more: Mapping[str, Mapping[str, int | None]] = {}
) -> None:
    """`more` has further columns, by their headings. None is a figure that is not known."""

    def figure(value: int | None) -> str:
        return UNKNOWN if value is None else f"{value:,}"

    columns = {
        "Node": [node.name for node in nodes],
        "Address": [node.address for node in nodes],
        "Zone": [node.zone for node in nodes],
        "State": [("up" if node.up else "down") + ", draining" * node.draining for node in nodes],
        ">Boards": [f"{node.boards:,}" for node in nodes],
        **{heading: [figure(more[heading][node.name]) for node in nodes] for heading in more},
        ">Memory": [f"{node.memory_bytes / 1e6:,.1f} MB" if node.up else UNKNOWN for node in nodes],
    }
    print_columns(columns, optional=["Address", "Zone"])
    for node in nodes:
        if node.problem:
            click.echo(printable(node.problem))


def players_by_node(bands: Iterable[RebalanceResponse.Band]) -> Counter[str]:
    players: Counter[str] = Counter()
    for band in bands:
        players.update(dict.fromkeys(band.nodes, band.players))
    return players


def to_json(message: Message, decimals: int = 0) -> dict[str, Any]:
    """Protobuf's JSON mapping, with scores in the leaderboard's decimals."""

    def convert(value: Any) -> Any:
        if isinstance(value, list):
            return [convert(item) for item in value]
        if isinstance(value, dict):
            return {
                name: format_score(int(item), decimals) if name in _SCORE_FIELDS else convert(item)
                for name, item in value.items()
            }
        return value

    fields = MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return dict(convert(fields)) if decimals else fields


def print_json(value: Message | dict[str, Any], decimals: int = 0) -> None:
    fields = to_json(value, decimals) if isinstance(value, Message) else value
    click.echo(json.dumps(fields, indent=2))


def wants_json() -> bool:
    return bool(click.get_current_context().params["as_json"])


def exit_if_json(value: Message | dict[str, Any], decimals: int = 0) -> None:
    """With --json this is the command's whole output, so what follows it is for people."""
    if wants_json():
        print_json(value, decimals)
        raise click.exceptions.Exit


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
