"""The scenarios, and the plan of one run."""

import math
from dataclasses import dataclass, replace

from rankband.errors import InvalidArgument

FEWEST_PLAYERS = 1_000
_CALLS_PER_GENERATOR = 40_000


@dataclass(frozen=True)
class Scenario:
    name: str
    players: int
    # At the evening's peak.
    writes_per_second: float
    reads_per_second: float
    scale: float = 1.0

    def scaled(self, scale: float) -> Scenario:
        least = FEWEST_PLAYERS / self.players
        if not scale >= least:
            raise InvalidArgument(
                f"{self.name} needs --scale {least:g} or more, for {FEWEST_PLAYERS:,} players"
            )
        return replace(
            self,
            players=round(self.players * scale),
            writes_per_second=self.writes_per_second * scale,
            reads_per_second=self.reads_per_second * scale,
            scale=self.scale * scale,
        )

    @property
    def calls_per_second(self) -> float:
        return self.writes_per_second + self.reads_per_second

    @property
    def generators_needed(self) -> int:
        return math.ceil(self.calls_per_second / _CALLS_PER_GENERATOR)


SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario("5m-dau", 5_000_000, 2_500, 2_500),
        Scenario("50m-dau", 50_000_000, 50_000, 100_000),
        Scenario("500m-dau", 500_000_000, 250_000 / 3, 500_000 / 3),
    )
}


@dataclass(frozen=True)
class Plan:
    # None for the saturation part alone.
    scenario: Scenario | None
    seconds: float
    generators: int
    # 0 leaves the saturation part out.
    saturation_players: int
    seconds_each: float
    partitions: int
    read_goal_ms: float
    write_goal_ms: float
    seed: int

    def goal_ms(self, is_write: bool) -> float:
        return self.write_goal_ms if is_write else self.read_goal_ms
