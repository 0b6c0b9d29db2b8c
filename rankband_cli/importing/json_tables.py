"""JSON Lines, and JSON that is an array of objects or holds one, as tables."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import IO, Any, TextIO

from rankband.errors import InvalidArgument, quoted
from rankband_cli.importing.cells import cell_of, column_name, number_cell, plain_cell
from rankband_cli.importing.json_arrays import HALF_A_CHARACTER, find_array, parser_for
from rankband_cli.importing.table import Row, Table, TextTable

type OnBadRow = Callable[[int, str], None]

# Numbers stay as they are written, so that none is rounded. NaN is how pandas says "missing".
_raw_decode = json.JSONDecoder(
    parse_int=str,
    parse_float=number_cell,
    parse_constant={"NaN": None, "Infinity": "Infinity", "-Infinity": "-Infinity"}.get,
).raw_decode
_NOT_JSON = ValueError, ArithmeticError, RecursionError
_FIRST_LINE_BYTES = 1 << 20
_LAYOUTS_REMEMBERED = 1 << 10


class _Objects(Table):
    """A field that an object lacks is empty there. New fields can appear in any object."""

    def _set_columns(self, needed: Sequence[str], nested: Collection[str]) -> None:
        """`nested` has those of `needed` that are paths into a field, such as user.id."""
        self._needed = list(dict.fromkeys(map(column_name, needed)))
        self._paths = [(self._needed.index(name), name.split(".")) for name in nested]
        # Nameless, since the field that holds it is already part of the row's id.
        self.columns = ["" if name in nested else name for name in self._needed]
        self._indexes = {name: index for index, name in enumerate(self.columns) if name}
        self._layouts: dict[tuple[str, ...], list[int]] = {}

    def index_of(self, column: str) -> int:
        return self._needed.index(column_name(column))

    def _cells_of(self, fields: Any, as_cell: Callable[[Any], str]) -> list[str]:
        if not isinstance(fields, dict):
            raise ValueError("it has no named fields")
        keys = tuple(fields)
        layout = self._layouts.get(keys) or self._new_layout(keys)
        cells = [""] * len(self.columns)
        for index, value in zip(layout, fields.values(), strict=True):
            cells[index] = plain_cell(value) if type(value) is str else as_cell(value)
        for index, path in self._paths:
            cells[index] = as_cell(_field_at(fields, path))
        return cells

    def _new_layout(self, keys: tuple[str, ...]) -> list[int]:
        """The column of each key."""
        names = list(map(column_name, keys))
        if len(set(names)) < len(names):
            raise ValueError("two fields have the same name")
        _refuse_lone_surrogates(names)
        for name in names:
            if name not in self._indexes:
                self._indexes[name] = len(self.columns)
                self.columns.append(name)
        if len(self._layouts) == _LAYOUTS_REMEMBERED:
            self._layouts.clear()
        layout = self._layouts[keys] = [self._indexes[name] for name in names]
        return layout


class JsonLines(_Objects, TextTable):
    def __init__(
        self, file: TextIO, scratch: IO[str], needed: Sequence[str], on_bad_row: OnBadRow
    ) -> None:
        """It reads ahead into `scratch` until each needed field has occurred."""
        lines, self._on_bad_row = self._counted(file), on_bad_row
        with self._explaining_errors():
            self._set_columns(needed, _find_fields(lines, scratch, needed))
        scratch.seek(0)
        self._lines = chain(scratch, lines)

    def rows(self) -> Iterator[Row]:
        with self._explaining_errors():
            for number, line in enumerate(self._lines, 1):
                if not line.isspace():
                    try:
                        cells = self._cells_of(_decode(line), cell_of)
                        if "\\u" in line:
                            _refuse_lone_surrogates(cells)
                    except _NOT_JSON as error:
                        cause = getattr(error, "msg", error)
                        self._on_bad_row(number, f"it is not one JSON object: {cause}")
                    else:
                        yield number, cells


class JsonArray(_Objects):
    row_noun = "item"

    def __init__(
        self, file: IO[bytes], needed: Sequence[str], array: str | None, on_bad_row: OnBadRow
    ) -> None:
        self._file, self._on_bad_row = file, on_bad_row
        self._parser = parser_for(file)
        self._prefix, nested = find_array(file, self._parser, needed, array)
        self._set_columns(needed, nested)

    def rows(self) -> Iterator[Row]:
        self._file.seek(0)
        for number, fields in enumerate(
            self._parser.items(self._file, self._prefix, multiple_values=True), 1
        ):
            try:
                cells = self._cells_of(fields, _array_cell)
                _refuse_lone_surrogates(cells)
            except ValueError as error:
                self._on_bad_row(number, f"it is not one JSON object: {error}")
            else:
                yield number, cells


def holds_lines(file: IO[bytes], needed: Sequence[str]) -> bool:
    """Whether a row is on the first line, with more lines after it. Many .json files are so."""
    lines = filter(bytes.strip, iter(partial(file.readline, _FIRST_LINE_BYTES), b""))
    try:
        fields = _decode(next(lines, b"").decode())
    except _NOT_JSON:
        return False
    return any(_fields_among(fields, needed)) and any(lines)


def _decode(line: str) -> Any:
    """As the decoder's own `decode`, which is slow to skip white space."""
    value, end = _raw_decode(text := line.strip())
    if end < len(text):
        raise ValueError("more follows it")
    return value


def _find_fields(lines: Iterator[str], scratch: IO[str], needed: Sequence[str]) -> list[str]:
    """Returns those that are nested."""
    missing, nested, is_first = set(map(column_name, needed)), [], True
    for line in lines:
        scratch.write(line)
        if is_first and line.lstrip().startswith("["):
            raise InvalidArgument("it is a JSON array, not JSON Lines; give --format json")
        is_first = is_first and not line.strip()
        with suppress(*_NOT_JSON):
            for name, is_nested in list(_fields_among(_decode(line), missing)):
                missing.remove(name)
                nested += [name] * is_nested
        if not missing:
            return nested
    names = " or ".join(map(quoted, sorted(missing)))
    raise InvalidArgument(
        "the file is empty" if is_first else f"no line is a JSON object with a field named {names}"
    )


def _fields_among(fields: Any, names: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Those that the object has, and whether each is nested."""
    own = set(map(column_name, fields)) if isinstance(fields, dict) else ()
    for name in map(column_name, names):
        if name in own or _field_at(fields, name.split(".")) is not None:
            yield name, name not in own


def _field_at(value: Any, path: Sequence[str]) -> Any:
    for name in path:
        if not isinstance(value, dict):
            return None
        value = next((one for key, one in value.items() if column_name(key) == name), None)
    return value


def _array_cell(value: Any) -> str:
    return str(value) if type(value) is int else cell_of(_as_in_a_line(value))


def _as_in_a_line(value: Any) -> Any:
    """What ijson read, as `_decode` gives it, so that a row has one id in both formats."""
    if isinstance(value, dict):
        return {key: _as_in_a_line(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(_as_in_a_line, value))
    if isinstance(value, Decimal):
        return number_cell(str(value))
    return str(value) if type(value) is int else value


def _refuse_lone_surrogates(texts: Iterable[str]) -> None:
    try:
        "".join(texts).encode()
    except UnicodeError:
        raise ValueError(HALF_A_CHARACTER) from None
