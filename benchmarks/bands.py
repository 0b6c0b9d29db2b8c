"""What a lone call costs the nodes on a board of few bands and on one of many."""

from collections.abc import Callable, Sequence
from statistics import median

import click
from google.protobuf.message import Message

from benchmarks.boards import players_option, program_option
from benchmarks.markdown import table
from benchmarks.probes import Probes
from loadtest.driver import Driver
from loadtest.players import draw_points, spread_scores
from loadtest.service import own_service
from rankband.v1 import leaderboard_pb2 as pb

_BANDS = 16, 1_024
_TURNS = 5

_REQUESTS: dict[str, Callable[[Driver], Message]] = {
    "rank": lambda one: pb.GetRankRequest(board=one.board, player_id=one.anyone()),
    "submit": lambda one: pb.SubmitScoreRequest(leaderboard=one.name, event=one.events(1)[0]),
}


@click.command(help=__doc__)
@players_option(300_000)
@click.option("--calls", type=click.IntRange(1), default=400, help="In each turn.")
@program_option
def bands(players: int, calls: int, program: Sequence[str]) -> None:
    with own_service(program=program) as service, service.client() as client:
        probes, drivers, rows = Probes(service), [], []
        for number, count in enumerate(_BANDS):
            client.create(f"board-{number}")
            drivers.append(driver := Driver(client, f"board-{number}", points=draw_points))
            driver.fill(spread_scores(players, 0))
            driver.rebalance(count)

        def cost(requests: Sequence[Message]) -> tuple[float, float]:
            """Less the bytes of looking."""
            first, before = probes.node_totals(), probes.node_totals()
            for request in requests:
                client.call(request)
            after = probes.node_totals()
            ways = "total_net_input_bytes", "total_net_output_bytes"
            sent = sum(after[way] - 2 * before[way] + first[way] for way in ways)
            return sent / calls, (after["usec"] - before["usec"]) / calls

        for name, make in _REQUESTS.items():
            turns = [
                [cost([make(driver) for _ in range(calls)]) for driver in drivers]
                for _ in range(_TURNS)
            ]
            for column, unit in enumerate(("bytes", "µs in scripts")):
                few, many = (median(turn[at][column] for turn in turns) for at in (0, 1))
                ratio = median(turn[1][column] / turn[0][column] for turn in turns)
                rows.append([f"{name}, {unit}", few, many, ratio])
    click.echo(table(["", *(f"{count:,} bands" for count in _BANDS), "ratio"], rows))
