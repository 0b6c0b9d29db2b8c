"""Many erasures at once beside a single one, on frozen boards; and merges and moves."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import click

from benchmarks.boards import cluster_option, players_option
from benchmarks.markdown import table
from benchmarks.probes import seconds_for
from loadtest.driver import Driver, wait_until_frozen
from loadtest.players import spread_scores
from loadtest.service import own_service
from rankband.v1 import leaderboard_pb2 as pb

_NAME = "corrected"
_PATIENCE_SECONDS = 1_800


@click.command(help=__doc__)
@players_option(20_000)
@click.option("--boards", type=click.IntRange(1, 400), default=30, help="Everyone is on each.")
@click.option("--erasures", type=click.IntRange(2, 500), default=500)
@cluster_option
def corrections(players: int, boards: int, erasures: int, cluster: bool) -> None:
    with own_service(cluster) as service, service.client(_PATIENCE_SECONDS) as client:
        client.create(_NAME, periods=["season"], grace=timedelta(0))
        client.create("homes", regions=["east", "west"], region_rule="home")
        driver, scores = Driver(client, _NAME), spread_scores(players, 0)
        Driver(client, "homes").fill(scores)
        driver.players = players
        for season in (f"season-{number + 1}" for number in range(boards)):
            client.submit_many(_NAME, driver.events(players))
            client.rollover(_NAME, season)
            wait_until_frozen(client.call, _NAME, season)

        def row(label: str, work: Callable[[], object]) -> tuple[str, float, int]:
            before = revisions()
            return label, seconds_for(work), revisions() - before

        def revisions() -> int:
            return sum(board.revision for board in client.boards(_NAME))

        def erase_all(ids: list[str]) -> None:
            with ThreadPoolExecutor(len(ids)) as threads:
                list(threads.map(client.erase, ids))

        first, guest, account, *others = driver.some(erasures + 3)
        movers = [pb.Profile(player_id=one, region="east") for one in others]
        rows = [
            row("a player moves to a home region", lambda: client.put_profiles(movers[:1])),
            row(f"{erasures} players move", lambda: client.put_profiles(movers)),
            row("a merge", lambda: client.merge(guest, account)),
            one := row("one erasure", lambda: client.erase(first)),
            many := row(f"{erasures} erasures at once", lambda: erase_all(others)),
        ]
        last = list(client.entries(_NAME, period=f"season-{boards}"))
        if (len(last), sum(not entry.player_id for entry in last)) != (players - 1, erasures + 1):
            raise click.ClickException("a frozen board does not show the corrections")
    heads = f"{boards} frozen boards of {players:,}", "seconds", "revisions"
    click.echo(table(heads, [*rows, ("the last two, as a ratio", many[1] / one[1], "")]))
