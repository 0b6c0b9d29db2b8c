"""Tells a row that sums up others from a player's, who may well be called Total."""

from collections.abc import Sequence
from contextlib import suppress

from rankband.errors import InvalidArgument, quoted
from rankband_cli.importing.lookahead import Lookahead
from rankband_cli.importing.scores import ScoreColumn

# A name with one of these words, as in "Team A Total", is a totals row only if it has the sum.
_WORDS = frozenset(
    {"total", "totals", "subtotal", "sub-total", "sum", "overall", "average", "mean"}
    | {"summe", "gesamt", "gesamtergebnis", "totale", "totaal", "totalt", "suma", "summa", "razem"}
    | {"итого", "合計", "合计", "总计", "総計", "합계"}
)
# With one of these as its whole name, a row is in doubt even without the sum.
_LABELS = _WORDS | {"grand total", "sub total", "sum total", "total general", "total général"}


class TotalsRow(InvalidArgument):
    """It is left out, and is not at fault."""


def may_be_totals(player: str, first_cell: str) -> bool:
    """Quick, and false for nearly every row."""
    if first_cell is not player and _has_word(first_cell):
        return True
    return player.casefold() in _WORDS if player.isalnum() else not player or _has_word(player)


class Totals:
    def __init__(
        self,
        rows: Lookahead,
        player_index: int,
        required_indexes: Sequence[int],
        points: ScoreColumn | None,
        skips_doubtful: bool,
        is_rounded: bool,
    ) -> None:
        """A player's row has a value at each of `required_indexes`, such as a time."""
        self._rows, self._player_index, self._points = rows, player_index, points
        self._required_indexes = required_indexes
        self._skips_doubtful, self._is_rounded = skips_doubtful, is_rounded
        # Of the players' rows so far, which the caller adds.
        self.count = self.sum = 0
        # The same, at the last totals row.
        self._count_before = self._sum_before = 0
        # Cells with one of the words, in rows that were taken for players'.
        self._players_names: set[str] = set()
        self._below: tuple[int, int] | None = None

    def check(self, cells: list[str]) -> None:
        """Raises TotalsRow, or InvalidArgument where it cannot tell."""
        player = cells[self._player_index]
        names = {cell for cell in ((player, cells[0]) if player else cells) if _has_word(cell)}
        if not self._is_totals(cells, player, names):
            self._players_names |= names
            return
        self._count_before, self._sum_before = self.count, self.sum
        raise TotalsRow(f"left out as a totals row{f' ({quoted(min(names))})' if names else ''}")

    def _is_totals(self, cells: list[str], player: str, names: set[str]) -> bool:
        units = self._units_in(cells)
        has_sum = units is not None and self._is_sum_above(units)
        if names and names <= self._players_names:
            return has_sum and _is_label(player) and self._is_at_foot(player)
        if has_sum or not player:
            return has_sum or any(map(_is_label, names))
        if not _is_label(player):
            return False
        if not all(cells[index] for index in self._required_indexes):
            return True
        if self._is_at_foot(player):
            return self._settle_doubt(player)
        if units is None:
            return False
        if self.count or self._players_names:
            section = self.sum - self._sum_before
            is_large = units == section != 0 or (self.count > 1 and units > section > 0)
            return is_large and self._settle_doubt(player)
        count, total = self._sum_below()
        return (count > 1 and self._equals(units, total, count)) or (
            units >= total > 0 and self._settle_doubt(player)
        )

    def _settle_doubt(self, player: str) -> bool:
        if not self._skips_doubtful:
            raise InvalidArgument(
                f"{quoted(player)} may be a totals row or a player;"
                " give --totals-rows skip or --totals-rows keep"
            )
        return True

    def _is_sum_above(self, units: int) -> bool:
        """Of all rows, or of those since the last subtotal. A tie with one row is no evidence."""
        return (self.count > 1 and self._equals(units, self.sum, self.count)) or (
            self.count > self._count_before > 0
            and self._equals(units, self.sum - self._sum_before, self.count - self._count_before)
        )

    def _sum_below(self) -> tuple[int, int]:
        """Only the first rows ask, so it is counted once."""
        if self._below is None:
            count = total = 0
            for cells in self._rows.ahead():
                if self._is_plain(cells) and (units := self._units_in(cells)) is not None:
                    count, total = count + 1, total + units
            self._below = count, total
        return self._below

    def _is_at_foot(self, player: str) -> bool:
        """Nothing follows but notes and other rows with such a label."""
        for cells in self._rows.ahead():
            if _cell(cells, self._player_index) == player or (
                self._is_plain(cells) and (not self._points or self._units_in(cells) is not None)
            ):
                return False
        return True

    def _equals(self, units: int, total: int, count: int) -> bool:
        return total != 0 and abs(units - total) <= (count + 1) // 2 * self._is_rounded

    def _is_plain(self, cells: list[str]) -> bool:
        player = _cell(cells, self._player_index)
        return bool(player) and not _is_label(player)

    def _units_in(self, cells: list[str]) -> int | None:
        with suppress(InvalidArgument):
            if self._points:
                return self._points.read(_cell(cells, self._points.index))[0]
        return None


def _cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _is_label(cell: str) -> bool:
    return cell.casefold().rstrip(": ") in _LABELS


def _has_word(text: str) -> bool:
    return not _WORDS.isdisjoint(text.casefold().replace(":", " ").split())
