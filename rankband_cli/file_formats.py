"""The formats that import reads and export writes."""

import re
from pathlib import Path

import click

EXPORTED_COLUMNS = (
    "rank",
    "position",
    "player_id",
    "display_name",
    "score",
    "subscore",
    "achieved_at",
    "tier",
)
# What a spreadsheet would run. It may follow apostrophes, so that adding one can be undone.
_LIKE_A_FORMULA = re.compile(r"'*(\s*[-=+@]|[\t\r])")
_BY_SUFFIX = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".tsv": "tsv",
}

format_option = click.option(
    "--format",
    type=click.Choice(["csv", "tsv", "jsonl", "parquet"]),
    help="Default: by the file's name, else csv.",
)


def format_of(path: Path, given: str | None) -> str:
    return given or _BY_SUFFIX.get(path.suffix.lower(), "csv")


def as_spreadsheet_text(text: str) -> str:
    return f"'{text}" if _LIKE_A_FORMULA.match(text) else text


def from_spreadsheet_text(text: str) -> str:
    return text.removeprefix("'") if _LIKE_A_FORMULA.match(text) else text
