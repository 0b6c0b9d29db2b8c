"""What would make a service match a file. It is checked by the service's own functions."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from rankband.errors import InvalidArgument, quoted
from rankband.model.completion import (
    complete_rules,
    differing_rules,
    require_a_round,
    updated_rules,
)
from rankband.v1 import admin_pb2 as pb
from rankband_cli.definitions.fields import Table, rules_from, table_of
from rankband_cli.definitions.file import without_defaults


class Change(NamedTuple):
    action: Literal["create", "update", "delete"]
    leaderboard: str
    # The rules that go, and those that come.
    before: Table
    after: Table
    request: Message


@dataclass
class Plan:
    changes: list[Change] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    # On the service, and neither in the file nor to be deleted.
    left_alone: list[str] = field(default_factory=list)


def plan_for(tables: Table, existing: Iterable[pb.Leaderboard], delete: bool, now: int) -> Plan:
    """Deletions come last, so that a failure on the way has destroyed nothing."""
    plan, others = Plan(), {rules.id: rules for rules in existing}
    for id, table in tables.items():
        old = others.pop(id, None)
        try:
            wanted = complete_rules(rules_from(id, table))
            if change := _update(old, wanted, now) if old else _creation(wanted, now):
                plan.changes.append(change)
        except InvalidArgument as error:
            # The file has neither of these fields of the request.
            why = str(error).removeprefix("update_mask: ").removeprefix("leaderboard.")
            plan.refusals.append(f"{quoted(id)}: {why}")
    if delete:
        plan.changes += map(_deletion, others.values())
    else:
        plan.left_alone += others
    return plan


def _creation(rules: pb.Leaderboard, now: int) -> Change:
    require_a_round(rules, now)
    request = pb.CreateLeaderboardRequest(leaderboard=rules)
    return Change("create", rules.id, {}, without_defaults(rules), request)


def _update(old: pb.Leaderboard, wanted: pb.Leaderboard, now: int) -> Change | None:
    differing = differing_rules(old, wanted)
    # With `periods`, so that a start which the file leaves out is kept as it is.
    new = updated_rules(old, wanted, FieldMask(paths=sorted({*differing, "periods"})), now)
    if not (names := sorted({*differing} & {*differing_rules(old, new)})):
        return None
    before, after = (
        {name: value for name, value in table_of(rules).items() if name in names}
        for rules in (old, wanted)
    )
    request = pb.UpdateLeaderboardRequest(leaderboard=wanted, update_mask=FieldMask(paths=names))
    return Change("update", old.id, before, after, request)


def _deletion(rules: pb.Leaderboard) -> Change:
    request = pb.DeleteLeaderboardRequest(leaderboard=rules.id, force=True)
    return Change("delete", rules.id, without_defaults(rules), {}, request)
