"""The formats that import reads and export writes."""

from pathlib import Path

import click

_BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".parquet": "parquet"}

format_option = click.option(
    "--format",
    type=click.Choice(["csv", "tsv", "jsonl", "parquet"]),
    help="Default: by the file's name, else csv.",
)


def format_of(path: Path, given: str | None) -> str:
    suffix = path.suffix.lower()
    return given or _BY_SUFFIX.get(suffix, "tsv" if suffix == ".tsv" else "csv")


def as_spreadsheet_text(text: str) -> str:
    """A spreadsheet would run what starts like a formula."""
    return (
        f"'{text}"
        if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r")
        else text
    )
