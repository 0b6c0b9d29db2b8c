"""Finds the array of a JSON file that holds the rows, in one pass that keeps none of them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from json import JSONDecodeError
from typing import IO, Any

import ijson

from rankband.errors import InvalidArgument, quoted
from rankband_cli.importing.cells import column_name
from rankband_cli.importing.table import listed

# The keys that lead to a value, with None for each array on the way.
type _Path = tuple[str | None, ...]

HALF_A_CHARACTER = "a \\u escape is half of a character"
_DEEPEST = 100
_MOST_ARRAYS = 1_000
_PATHS_REMEMBERED = 10_000
# ijson crashes on an integer of more than 4,300 digits, which fills at least one such block.
_BLOCK_BYTES = 2_048
_LONE_SURROGATE = re.compile(
    rb"(?is)\\ud(?:[89ab]..(?!\\ud[c-f]).{4}|[c-f](?<!\\ud[89ab]..\\ud[c-f]))"
)
# The most that it looks at, before or after its start.
_ESCAPE_BYTES = 10


def parser_for(file: IO[bytes]) -> Any:
    """ijson, or its slow parser for a file in which a \\u escape is half of a character.

    The fast one makes a ? of that, or joins it to whatever escape follows.
    """
    file.seek(0)
    window = padding = b" " * 2 * _ESCAPE_BYTES
    for block in chain(iter(partial(file.read, 1 << 16), b""), [padding]):
        window = window[-len(padding) :] + block
        if _LONE_SURROGATE.search(window, _ESCAPE_BYTES):
            return ijson.get_backend("python")
    return ijson


def find_array(
    file: IO[bytes], parser: Any, needed: Sequence[str], name: str | None
) -> tuple[str, set[str]]:
    """Its items' prefix for ijson, and those of the needed fields that are nested, as user.id is.

    Objects that follow one another, outside any array, count as one more array.
    """
    wanted = set(map(column_name, needed))
    fields: defaultdict[_Path, dict[str, bool]] = defaultdict(dict)
    top_objects = 0
    for path in _new_paths(file, parser):
        if not path:
            top_objects += 1
            continue
        items = path[: len(path) - path[::-1].index(None)] if None in path else ()
        keys = [column_name(key or "") for key in path[len(items) :]]
        field, is_nested = ".".join(keys), len(keys) > 1
        if name in (None, _name_of(items)) and (items in fields or len(fields) < _MOST_ARRAYS):
            known = fields[items]
            if field in wanted or (len(known) < 20 and not is_nested):
                known.setdefault(field, is_nested)
    fitting = [items for items, known in fields.items() if wanted <= known.keys()]
    # The one object around an array is not a row, even if it too has a name and a score.
    if top_objects == 1 and len(fitting) > 1 and () in fitting:
        fitting.remove(())
    if len(fitting) > 1 or len(fields) == _MOST_ARRAYS:
        raise InvalidArgument(
            f"several arrays may hold the rows: {listed(map(_name_of, fitting or fields))};"
            " choose one with --array"
        )
    if not fitting:
        raise _none_fits(fields, wanted, name)
    prefix = ".".join("item" if key is None else key for key in fitting[0])
    return prefix, {field for field, is_nested in fields[fitting[0]].items() if is_nested}


def _new_paths(file: IO[bytes], parser: Any) -> Iterator[_Path]:
    """The path of each key, without most repeats, and () for each value at the top."""
    file.seek(0)
    if any(map(bytes.isdigit, _whole_blocks(file))):
        raise InvalidArgument("it has a number with thousands of digits")
    file.seek(0)
    path: list[str | None] = []
    seen: set[_Path] = set()
    try:
        for event, key in parser.basic_parse(file, multiple_values=True):
            if event == "map_key":
                path[-1] = key
                if (whole := tuple(path)) not in seen:
                    if len(seen) == _PATHS_REMEMBERED:
                        seen.clear()
                    seen.add(whole)
                    yield whole
            elif key is not None or event == "null":
                continue
            elif event in ("start_map", "start_array"):
                path.append(None)
                if len(path) > _DEEPEST:
                    raise InvalidArgument(f"it is nested more than {_DEEPEST} deep")
            else:
                path.pop()
                if not path:
                    yield ()
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        raise InvalidArgument(f"it is not valid JSON: {_cause_of(error)}") from None


def _whole_blocks(file: IO[bytes]) -> Iterator[bytes]:
    blocks = iter(partial(file.read, _BLOCK_BYTES), b"")
    return (block for block in blocks if len(block) == _BLOCK_BYTES)


def _cause_of(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return HALF_A_CHARACTER
    if isinstance(error, ArithmeticError):
        return "a number's exponent is too large"
    if isinstance(error, JSONDecodeError):
        return f"{error.msg.removesuffix(' at')}, in {quoted(error.doc)}"
    # The second line has the text around the fault. It is bytes if that cuts a character.
    said = error.args[0]
    lines = (said.decode(errors="ignore") if isinstance(said, bytes) else said).split("\n")
    cause, near = lines[0].rpartition("error: ")[2].rstrip("."), "".join(lines[1:2]).strip()
    return f"{cause}, near {quoted(' '.join(near.split()))}" if near else cause


def _name_of(items: _Path) -> str:
    return ".".join(key for key in items if key is not None) or "."


def _none_fits(
    fields: dict[_Path, dict[str, bool]], wanted: set[str], name: str | None
) -> InvalidArgument:
    if not fields:
        return InvalidArgument(
            f"it has no array of objects{f' named {quoted(name)}' if name else ''}"
        )
    items = max(fields, key=lambda one: (len(wanted & fields[one].keys()), bool(one)))
    missing = " or ".join(map(quoted, sorted(wanted - fields[items].keys())))
    where = f"the objects in {quoted(_name_of(items))}" if any(items) else "its objects"
    return InvalidArgument(
        f"no array has objects with a field named {missing}; {where} have {listed(fields[items])}"
    )
