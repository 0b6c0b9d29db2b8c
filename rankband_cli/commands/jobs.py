"""jobs list and cancel."""

import click

from rankband.client.blocking import Client
from rankband.v1 import admin_pb2 as pb
from rankband_cli.confirming import confirm, yes_option
from rankband_cli.connecting import client_command
from rankband_cli.output import exit_if_json, print_table


@click.group()
def jobs() -> None:
    """List and cancel the work that calls such as `rebuild` have handed to the leader."""


@jobs.command("list")
@client_command
def list_jobs(client: Client) -> None:
    """List the jobs that have not ended, oldest first."""
    reply = client.call_all_pages(pb.ListJobsRequest())
    exit_if_json(reply)
    print_table(
        [">Id", "Kind", "Board", "Player", "State", "Problem"],
        map(_row, reply.jobs),
        optional=["Board", "Player", "Problem"],
    )


@jobs.command()
@click.argument("id", type=click.IntRange(1, 2**63 - 1))
@yes_option
@client_command
def cancel(client: Client, id: int, yes: bool) -> None:
    """Stop a job. What it has done stays; to finish it, make its call again."""
    confirm(f"This leaves job {id} unfinished.", yes)
    exit_if_json(client.call(pb.CancelJobRequest(id=id)))
    click.echo(f"Cancelled job {id}.")


def _row(job: pb.ListJobsResponse.Job) -> list[str]:
    board = "/".join(filter(None, (job.board.leaderboard, job.board.period, job.board.region)))
    state, work = "failing" if job.problem else "waiting", job.running
    # One that fails is tried again and again, so it runs now and then.
    if job.HasField("running") and not job.problem:
        state = f"{work.step}, {100 * work.done // work.total}%" if work.total else "running"
    return [str(job.id), job.kind, board, job.player_id, state, job.problem]
