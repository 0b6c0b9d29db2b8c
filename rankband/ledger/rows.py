"""Leaderboards and boards to and from their rows."""

import json
from typing import NamedTuple

from google.protobuf import json_format

from rankband.errors import UnknownLeaderboard, quoted
from rankband.ledger.database import Row, Transaction
from rankband.model.boards import Archived, Board, State
from rankband.model.keys import cut
from rankband.model.periods import Period
from rankband.model.rules import Leaderboard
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
    _, id, incarnation, rules, created_at, rollovers, servers = row
    parsed = json_format.Parse(rules, pb.Leaderboard())
    return Leaderboard(id, incarnation, parsed, created_at, *map(json.loads, (rollovers, servers)))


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
    archived = Archived(**json.loads(archive)) if archive else None
    return Board(id, leaderboard_id, kind, period, State(state), revision, archived, region)


def find_board(tx: Transaction, statement: str, *values: int | str) -> Board | None:
    return next(map(board_from, tx.rows(statement, *values)), None)


def board_of(
    tx: Transaction, leaderboard: Leaderboard, period: Period, region: str
) -> Board | None:
    return find_board(tx, "board_of_period", leaderboard.id, period.name, region)


def save_board(tx: Transaction, board: Board) -> Board:
    archive = json.dumps(board.archived._asdict()) if board.archived else None
    tx.change("save_state", board.id, board.state.value, board.revision, archive, tx.tick)
    return board


def staged_plan(
    tx: Transaction, leaderboard: Leaderboard, kind: str, region: str
) -> StagedPlan | None:
    return next((StagedPlan(*row) for row in tx.rows("plan", leaderboard.id, kind, region)), None)


def open_board(
    tx: Transaction, leaderboard: Leaderboard, period: Period, state: State, region: str = ""
) -> Board:
    """A new live board has the edges staged from an earlier period, moved to its own times."""
    if board := board_of(tx, leaderboard, period, region):
        return board
    edges, players = b"", 0
    plan = staged_plan(tx, leaderboard, period.kind, region)
    if plan and state is State.LIVE and plan.period_start < period.start:
        key_format, shift = leaderboard.key_format, period.start - plan.period_start
        staged = cut(plan.joined_edges, key_format.prefix_bytes)
        edges = b"".join(key_format.later_by(edge, shift) for edge in staged)
        players = plan.players
    row = period.kind, period.name, region, period.start, state.value, edges, players
    id = tx.value("insert_board", leaderboard.id, *row, tx.tick)
    return Board(id, leaderboard.id, period.kind, period.name, state, region=region)
