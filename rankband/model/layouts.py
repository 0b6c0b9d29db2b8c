"""A board's generations: the one that serves, one being loaded, and those to be dropped."""

import json
from dataclasses import dataclass, fields, replace
from typing import Any
from weakref import WeakValueDictionary

from rankband.errors import Unavailable
from rankband.model.bands import BandTable
from rankband.model.boards import Board
from rankband.model.rules import Leaderboard

# One object for each revision, so that tables compare by identity and keep what they derive.
_TABLES: WeakValueDictionary[tuple[str, str], BandTable] = WeakValueDictionary()


def layout_name(leaderboard: Leaderboard, board: Board) -> str:
    """Not by id, since a ledger that is set back gives out ids again."""
    name = f"{leaderboard.incarnation.hex()}-{board.period}"
    return f"{name}-{board.region.encode().hex()}" if board.region else name


@dataclass(frozen=True)
class Layout:
    current: BandTable | None = None
    loading: BandTable | None = None
    retired: tuple[BandTable, ...] = ()

    def start_loading(
        self, table: BandTable, to_replace: BandTable | None, as_of: Layout | None = None
    ) -> Layout:
        _require(self.current is to_replace)
        _require(as_of is None or self.loading is None or self.loading is as_of.loading)
        return replace(self.abandon(self.loading), loading=table)

    def abandon(self, table: BandTable | None) -> Layout:
        """Also one that has been dropped already, since its loader may have gone on writing."""
        if table is None or table is self.current or table in self.retired:
            return self
        loading = None if table is self.loading else self.loading
        return Layout(self.current, loading, (*self.retired, table))

    def switch_to(self, table: BandTable) -> Layout:
        _require(self.loading is table)
        return Layout(table, None, replace(self, loading=None).retire_all().retired)

    def confirm(self, table: BandTable) -> Layout:
        _require(self.current is table)
        return self

    def retire_all(self) -> Layout:
        return Layout(retired=(*self.retired, *filter(None, (self.current, self.loading))))

    def forget(self, dropped: BandTable) -> Layout:
        return replace(self, retired=tuple(one for one in self.retired if one is not dropped))

    def encode(self) -> bytes | None:
        if self == Layout():
            return None
        return json.dumps(vars(self), default=_as_json, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, value: bytes | None) -> Layout:
        if not value:
            return cls()
        found = json.loads(value)
        current, loading = (
            one and _table_from(one) for one in (found["current"], found["loading"])
        )
        return cls(current, loading, tuple(map(_table_from, found["retired"])))


def _require(unchanged: bool) -> None:
    if not unchanged:
        raise Unavailable("the board's bands were changed by someone else meanwhile")


def _as_json(value: BandTable | bytes) -> Any:
    if isinstance(value, bytes):
        return value.hex()
    _TABLES.setdefault((value.generation, value.revision), value)
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _table_from(found: dict[str, Any]) -> BandTable:
    generation, revision = name = found["generation"], found.get("revision", "")
    return _TABLES.get(name) or _TABLES.setdefault(
        name,
        BandTable(
            generation,
            found["prefix_bytes"],
            tuple(map(bytes.fromhex, found["edges"])),
            tuple(map(tuple, found["shards"])),
            found["buckets"],
            found["planned_nodes"],
            revision,
            found.get("previous_revision", ""),
            found.get("given_up", {}),
        ),
    )
