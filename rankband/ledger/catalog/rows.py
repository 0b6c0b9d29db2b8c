"""Leaderboards and boards to and from their rows."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from google.protobuf import json_format

from rankband.errors import UnknownLeaderboard, quoted
from rankband.ledger.database import Row, Transaction
from rankband.model.boards import Archived, Board, Slot, State
from rankband.model.keys import cut
from rankband.model.periods import Period
from rankband.model.rules import Amendments, Leaderboard
from rankband.v1 import admin_pb2 as pb


class StagedPlan(NamedTuple):
    period_start: int
    made_at: int
    by_operator: bool
    joined_edges: bytes
    players: int


def unknown_leaderboard(name: str) -> UnknownLeaderboard:
    return UnknownLeaderboard(f"leaderboard {quoted(name)} does not exist")


def leaderboard_from(row: Row) -> Leaderboard:
    _, id, incarnation, rules, created_at, *texts = row
    parsed = json_format.Parse(rules, pb.Leaderboard())
    rollovers, servers, amended = map(json.loads, texts)
    return Leaderboard(
        id, incarnation, parsed, created_at, rollovers, servers, Amendments(**amended)
    )


def save_amendments(tx: Transaction, leaderboard_id: int, amendments: Amendments) -> None:
    tx.change("save_amendments", leaderboard_id, json.dumps(amendments._asdict()), tx.tick)


def leaderboard_named(tx: Transaction, name: str) -> Leaderboard:
    for row in tx.rows("leaderboard_named", name):
        return leaderboard_from(row)
    raise unknown_leaderboard(name)


def latest_of(tx: Transaction, leaderboard: Leaderboard) -> Leaderboard:
    """The same incarnation, as it is in this transaction."""
    latest = leaderboard_named(tx, leaderboard.name)
    if latest.incarnation != leaderboard.incarnation:
        raise unknown_leaderboard(leaderboard.name)
    return latest


def rules_json(rules: pb.Leaderboard) -> str:
    return json_format.MessageToJson(rules, preserving_proto_field_name=True, indent=None)


def board_from(row: Row) -> Board:
    id, leaderboard_id, kind, period, state, revision, archive, region = row
    archived = archived_from(archive)
    return Board(id, leaderboard_id, kind, period, State(state), revision, archived, region)


def archived_from(text: str | None) -> Archived | None:
    return Archived(**json.loads(text)) if text else None


def archive_json(board: Board) -> str | None:
    return json.dumps(board.archived._asdict()) if board.archived else None


def find_board(tx: Transaction, statement: str, *values: int | str) -> Board | None:
    return next(map(board_from, tx.rows(statement, *values)), None)


def boards_with_ids(tx: Transaction, ids: Collection[int]) -> list[Board]:
    return list(map(board_from, tx.rows("boards_with_ids", json.dumps(list(ids)))))


def boards_in(tx: Transaction, slots: Iterable[tuple[int, Slot]]) -> dict[tuple[int, Slot], Board]:
    """The boards that there are, by their leaderboard's id and their slot."""
    found = map(board_from, tx.rows("boards_in_slots", given_slots(slots)))
    return {(board.leaderboard_id, board.slot): board for board in found}


def given_slots(slots: Iterable[tuple[int, Slot]]) -> str:
    return json.dumps([(id, *slot) for id, slot in dict.fromkeys(slots)], ensure_ascii=False)


def save_board(tx: Transaction, board: Board) -> Board:
    archive = archive_json(board)
    tx.change("save_state", board.id, board.state.value, board.revision, archive, tx.tick)
    return board


def staged_plan(
    tx: Transaction, leaderboard: Leaderboard, kind: str, region: str
) -> StagedPlan | None:
    return next((StagedPlan(*row) for row in tx.rows("plan", leaderboard.id, kind, region)), None)


def open_board(
    tx: Transaction, leaderboard: Leaderboard, period: Period, region: str = ""
) -> Board:
    [board] = open_boards(tx, leaderboard, {(period, region): State.LIVE})
    return board


def open_boards(
    tx: Transaction, leaderboard: Leaderboard, wanted: Mapping[tuple[Period, str], State]
) -> list[Board]:
    """Those that are new get the given state. The catalog must be locked."""
    id = leaderboard.id
    slots = {(id, (period.name, region)): (period, region) for period, region in wanted}
    found = boards_in(tx, slots)
    if new := {one: wanted[one] for slot, one in slots.items() if slot not in found}:
        live = [(id, (one[0].kind, one[1])) for one, state in new.items() if state is State.LIVE]
        staged = tx.rows("plans_in_slots", given_slots(live), id) if live else ()
        plans = {(kind, region): StagedPlan(*plan) for kind, region, *plan in staged}
        flat: list[object] = []
        for (period, region), state in new.items():
            plan = plans.get((period.kind, region)) if state is State.LIVE else None
            flat += period.kind, period.name, region, period.start, state.value
            flat += _first_edges(leaderboard, period, plan)
        tx.bulk("insert_boards", flat, 7, id, tx.tick)
        found = boards_in(tx, slots)
    return list(found.values())


def _first_edges(
    leaderboard: Leaderboard, period: Period, plan: StagedPlan | None
) -> tuple[bytes, int]:
    """A new live board has the edges staged from an earlier period, moved to its own times."""
    if plan is None or plan.period_start >= period.start:
        return b"", 0
    key_format, shift = leaderboard.key_format, period.start - plan.period_start
    staged = cut(plan.joined_edges, key_format.prefix_bytes)
    return b"".join(key_format.later_by(edge, shift) for edge in staged), plan.players
