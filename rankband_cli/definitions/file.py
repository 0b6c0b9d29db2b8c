"""The file: one table `[leaderboards.ID]` for each leaderboard."""

import tomllib
from collections.abc import Iterable
from decimal import Decimal
from typing import BinaryIO

import tomli_w

from rankband.errors import InvalidArgument, quoted
from rankband.model.completion import complete_rules
from rankband.v1 import admin_pb2 as pb
from rankband_cli.definitions.fields import Table, table_of

_SECTION = "leaderboards"
_MOST_BYTES = 16 << 20


def read_tables(file: BinaryIO) -> Table:
    """By the leaderboard's id."""
    if len(content := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
        raise InvalidArgument(f"the file is over the limit of {_MOST_BYTES >> 20} MiB")
    try:
        # A float would lose a score's digits.
        document = tomllib.loads(content.decode("utf-8-sig"), parse_float=Decimal)
    except UnicodeDecodeError:
        raise InvalidArgument("save the file as UTF-8, as TOML requires") from None
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InvalidArgument(f"the file is not TOML: {error}") from None
    tables = document.pop(_SECTION, {})
    for unknown in [*document, *[_SECTION] * (not isinstance(tables, dict))]:
        raise InvalidArgument(f"{quoted(unknown)}: each leaderboard is a table [{_SECTION}.NAME]")
    return dict(tables)


def without_defaults(rules: pb.Leaderboard) -> Table:
    defaults = table_of(complete_rules(pb.Leaderboard(id=rules.id)))
    return {name: value for name, value in table_of(rules).items() if value != defaults.get(name)}


def to_toml(tables: Iterable[tuple[str, Table]]) -> str:
    return tomli_w.dumps({_SECTION: dict(tables)})
