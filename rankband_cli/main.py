"""The `rankband` command. A command's module is imported only when it runs, to start quickly."""

import importlib
from typing import Any

import click
from click.shell_completion import CompletionItem

from rankband.errors import RankbandError, Unauthenticated, UnknownLeaderboard

# Name -> module in commands/, and the line for --help.
_COMMANDS = {
    "serve": ("serve", "Run the service on this machine."),
    "demo": ("serve", "Run a temporary service with a generated game playing."),
    "throwaway": ("throwaway", "Run an empty service for tests, with a clock that they move."),
    "router": ("cluster", "Run one of a cluster's routers."),
    "coordinator": ("cluster", "Run one of a cluster's coordinators."),
    "local-cluster": ("cluster", "Run a whole cluster on this machine, to rehearse failures."),
    "migrate": ("cluster", "Move the data folder of `serve` into a cluster."),
    "adopt": ("cluster", "Let a cluster start on a ledger restored from a backup."),
    "create": ("leaderboards", "Create a leaderboard."),
    "list": ("leaderboards", "List leaderboards and their rules."),
    "update": ("leaderboards", "Change the rules that no stored score depends on."),
    "delete": ("leaderboards", "Delete a leaderboard."),
    "apply": ("apply", "Make the leaderboards match a TOML file."),
    "submit": ("scores", "Record one score."),
    "import": ("import_file", "Record every row of a CSV, workbook, JSON or Parquet file."),
    "export": ("export", "Write a board as CSV, JSON Lines or Parquet."),
    "top": ("scores", "Show a page of a board."),
    "rank": ("scores", "Show where players stand."),
    "friends": ("reads", "Rank a player among their friends."),
    "standings": ("reads", "Show where a player stands on several boards."),
    "distribution": ("reads", "Show how a board's scores are spread."),
    "watch": ("reads", "Show the top whenever it changes."),
    "groups": ("groups", "List a board's groups or cohorts, or a player's."),
    "join": ("groups", "Enter a player in a league or a tournament."),
    "profile": ("profiles", "Show or change a player's name, avatar, region and friends."),
    "find": ("profiles", "Find players by their display name."),
    "history": ("profiles", "List a player's events."),
    "export-player": ("profiles", "Print all that is held about a player."),
    "void": ("moderation", "Take an event out of the count, or restore it."),
    "flagged": ("moderation", "List, accept and reject flagged events."),
    "ban": ("moderation", "Take a player off the boards."),
    "unban": ("moderation", "End a ban."),
    "bans": ("moderation", "List the bans in force."),
    "merge": ("moderation", "Make a guest's events an account's."),
    "erase": ("moderation", "Remove all trace of a player."),
    "audit": ("moderation", "List which key did what."),
    "boards": ("periods", "List a leaderboard's boards, live and frozen."),
    "rollover": ("periods", "End a season or a round now."),
    "notices": ("notices", "List the boards that have been frozen or revised."),
    "results": ("export", "Write one revision of a frozen board."),
    "webhooks": ("notices", "Have notices posted to a service of yours."),
    "status": ("status", "Show the processes, the nodes, the boards and their bands."),
    "rebalance": ("operations", "Cut a board into even bands."),
    "rebuild": ("operations", "Load a board afresh from the ledger."),
    "verify": ("operations", "Compare a board's index with the ledger."),
    "jobs": ("jobs", "List the leader's jobs, and cancel one."),
    "nodes": ("nodes", "List, add, drain and remove a cluster's nodes."),
    "keys": ("keys", "Create, list and revoke API keys."),
    "token": ("keys", "Make a token with which one player's device can read."),
    "backup": ("backups", "Write the data of `serve` into one file, while it runs."),
    "restore": ("backups", "Make a data folder from a backup."),
    "loadtest": ("loadtest", "Play a generated game on a service, and report its latency."),
    "protos": ("protos", "Write the API's .proto files, to generate a client from."),
    "completion": ("completion", "Print the script for shell completion."),
}
_NEXT_STEPS: dict[type, str] = {
    UnknownLeaderboard: "; `rankband list` shows those that do",
    Unauthenticated: "; give a good one with --key or RANKBAND_KEY",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"rankband_cli.commands.{_COMMANDS[cmd_name][0]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in _COMMANDS.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """Without importing every command."""
        found = [
            CompletionItem(name, help=line)
            for name, (_, line) in _COMMANDS.items()
            if name.startswith(incomplete)
        ]
        return found + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (RankbandError, OSError) as error:
            raise click.ClickException(f"{error}{_NEXT_STEPS.get(type(error), '')}") from error
        except UnicodeEncodeError as error:
            raise click.ClickException(f"{error.object!a} is not valid text") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rankband")
def main() -> None:
    """A real-time game leaderboard with exact ranks."""
