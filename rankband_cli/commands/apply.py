"""apply."""

import difflib
import json
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

import click

from rankband.client.blocking import Client
from rankband.clock import system_clock
from rankband.errors import RankbandError, quoted
from rankband.v1 import admin_pb2 as pb
from rankband_cli.confirming import confirm, yes_option
from rankband_cli.connecting import client_command
from rankband_cli.definitions.fields import Table
from rankband_cli.definitions.file import read_tables, to_toml
from rankband_cli.definitions.plan import Change, Plan, plan_for
from rankband_cli.output import count, exit_if_json, printable, wants_json

_COLORS = {"+": "green", "-": "red"}


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@click.option("--delete", is_flag=True, help="Also delete the leaderboards that the file lacks.")
@yes_option
@client_command
def apply(client: Client, file: BinaryIO, dry_run: bool, delete: bool, yes: bool) -> None:
    """Make the leaderboards match a TOML file, such as `rankband list --toml` writes.

    If any change is refused, none is made.
    """
    tables = read_tables(file)
    existing = client.call_all_pages(pb.ListLeaderboardsRequest()).leaderboards
    plan = plan_for(tables, existing, delete, system_clock())
    if plan.refusals:
        raise click.ClickException("\n  ".join(["nothing was changed, because of", *plan.refusals]))
    if not wants_json():
        _print_plan(plan)
    if plan.changes and not dry_run:
        doomed = [one.leaderboard for one in plan.changes if one.action == "delete"]
        loss = f", and deletes {', '.join(doomed)} for good, with every score" * bool(doomed)
        confirm(f"This makes {count(len(plan.changes), 'change')}{loss}.", yes, bool(doomed))
        _make(client, plan.changes)
    exit_if_json({"changes": list(map(_as_json, plan.changes)), "left_alone": plan.left_alone})
    click.echo(_summary(plan.changes, dry_run))


def _make(client: Client, changes: list[Change]) -> None:
    for made, change in enumerate(changes):
        try:
            client.call(change.request)
        except RankbandError as error:
            raise click.ClickException(
                f"could not {change.action} {quoted(change.leaderboard)}: {error}\n"
                f"That was change {made + 1} of {len(changes)}; apply the file again to go on."
            ) from error


def _print_plan(plan: Plan) -> None:
    for change in plan.changes:
        for line in _diff(change):
            click.secho(printable(line), fg=_COLORS.get(line[0]))
        click.echo()
    if plan.left_alone:
        click.echo(printable(f"Not in the file, and left alone: {', '.join(plan.left_alone)}"))


def _diff(change: Change) -> Iterator[str]:
    def lines(table: Table) -> list[str]:
        # Not splitlines(), which also splits at characters that a name may have.
        return list(filter(None, to_toml([(change.leaderboard, table)]).split("\n")))

    before = lines(change.before) if change.action != "create" else []
    after = lines(change.after) if change.action != "delete" else []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(
        a=before, b=after
    ).get_opcodes():
        yield from (f"{' ' if tag == 'equal' else '-'} {line}" for line in before[start:end])
        yield from (f"+ {line}" for line in after[new_start:new_end] if tag != "equal")


def _as_json(change: Change) -> Table:
    fields = {name: value for name, value in change._asdict().items() if name != "request"}
    return dict(json.loads(json.dumps(fields, default=lambda moment: moment.isoformat())))


def _summary(changes: list[Change], dry_run: bool) -> str:
    if not changes:
        return "Nothing to change."
    actions = Counter(change.action for change in changes).items()
    if dry_run:
        return f"This would {', '.join(f'{action} {number:,}' for action, number in actions)}."
    return f"{', '.join(f'{action}d {number:,}' for action, number in actions).capitalize()}."
