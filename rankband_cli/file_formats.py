"""The formats that import reads and export writes."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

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
    ".csv": "csv",
    ".tsv": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "xlsx"),
}


def format_option[F: Callable[..., Any]](*formats: str) -> Callable[[F], F]:
    return click.option(
        "--format", type=click.Choice(formats), help="Default: by the file's name, else csv."
    )


def format_of(path: Path) -> str | None:
    return _BY_SUFFIX.get(path.suffix.lower())


def as_spreadsheet_text(text: str) -> str:
    return f"'{text}" if _LIKE_A_FORMULA.match(text) else text


def from_spreadsheet_text(text: str) -> str:
    return text.removeprefix("'") if _LIKE_A_FORMULA.match(text) else text
