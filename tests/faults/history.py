"""All that clients sent and saw in a run, with the times by one clock."""

import math
import time
from array import array
from collections import Counter
from typing import NamedTuple

ALL_TIME = 0
NEVER = math.inf


class Events:
    """Those of one leaderboard, as columns. An event's number is its match id."""

    def __init__(self, players):
        self.players = players
        self.player, self.points, self.season = array("i"), array("i"), array("i")
        # Between the two it may have been applied. `acked` is NEVER until a call succeeds.
        self.sent, self.acked = array("d"), array("d")
        # [sent, acked] by event.
        self.voids = {}

    def add(self, players, points, now):
        numbers = range(len(self.player), len(self.player) + len(players))
        self.player.extend(players)
        self.points.extend(points)
        for column, value in ((self.season, ALL_TIME), (self.sent, now), (self.acked, NEVER)):
            column.extend([value] * len(numbers))
        return numbers


class Sighting(NamedTuple):
    """What one reply said about one board."""

    call: str
    router: str
    leaderboard: str
    season: int
    began: float
    ended: float
    # (player, score, rank). The rank is 0 where the reply had none.
    entries: list
    unranked: list = ()
    total: int | None = None
    # The time that a marked reply claims to be of.
    stale_since: float | None = None
    # For entries that claim to be neighbors: whether there are more before them, and after.
    page: tuple | None = None
    # Of the entries, in their order.
    positions: list = ()
    # Of a distribution: (lowest score, highest score, players) and (top percent, score).
    buckets: list = ()
    cutoffs: list = ()


def said_by(reply, entries=()):
    """The fields of a Sighting that a reply gives, whose players are p0, p1 and so on."""
    said = {
        "entries": [(int(one.player_id[1:]), one.score, one.rank) for one in entries],
        "positions": [one.position for one in entries],
        "total": reply.board.total_players,
    }
    if hasattr(reply, "buckets"):
        said["buckets"] = [(b.lowest_score, b.highest_score, b.players) for b in reply.buckets]
        said["cutoffs"] = [(one.top_percent, one.score) for one in reply.cutoffs]
    return said


def ends_of(page):
    return bool(page.previous_page_token), bool(page.next_page_token)


class History:
    def __init__(self, seed, players):
        self.seed, self.origin = seed, time.monotonic()
        self.events = {name: Events(count) for name, count in players.items()}
        self.began_at = time.time()
        self.sightings = []
        # [what, on whom, from, until]
        self.faults = []
        # Every player has a score from then on.
        self.filled_at = NEVER
        # Events that were in the archive at the end.
        self.pruned = 0
        # By call and status.
        self.calls = Counter()
        # Those that a client can tell by itself.
        self.problems = []

    def now(self):
        return time.monotonic() - self.origin

    def complain(self, problem):
        self.problems.append(f"at {self.now():.2f}: {problem}")
