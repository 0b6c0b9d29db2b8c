"""Tables that can be pasted into the docs."""

from collections.abc import Iterable, Sequence


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(_cell, row)) + " |" for row in (heads, *rows)]
    lines.insert(1, "|" + "---|" * len(heads))
    return "\n".join(lines) + "\n"


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        is_small = abs(value) < 100 and value != round(value)
        return f"{value:.{1 if abs(value) >= 10 else 2}f}" if is_small else f"{value:,.0f}"
    return str(value)
