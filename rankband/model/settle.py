"""Decides what each event of a commit does: it counts, it is a duplicate, or it fails alone."""

from collections.abc import Sequence

from rankband.errors import AlreadyExists, OutOfRange, RankbandError, quoted
from rankband.model.fold import Fold, Standing
from rankband.model.rules import Board

# Plain tuples, since a busy router makes a hundred thousand of each a second.

# Player, match, points, subscore, game time if given, time of arrival.
Event = tuple[bytes, bytes, int, int, int | None, int]
# Whether it was a duplicate, its boards, and the player's key prefix on each just after it.
Recorded = tuple[bool, "Route", list[bytes]]
Outcome = Recorded | RankbandError
# Points, subscore and game time of the events on record, by (player, match).
Known = dict[tuple[bytes, bytes], tuple[int, int, int]]


class Tally:
    """The standings on one board of the players in a commit."""

    def __init__(self, board: Board) -> None:
        self.board = board
        self.before: dict[bytes, Standing] = {}
        self.changed: dict[bytes, Standing] = {}

    def key_changes(self) -> tuple[list[bytes], list[bytes]]:
        """The keys to remove from the index, and the keys to add."""
        removed, added, before = [], [], self.before
        for player, (prefix, _, _) in self.changed.items():
            if (held := before.get(player)) is not None:
                if held[0] == prefix:
                    continue
                removed.append(held[0] + player)
            added.append(prefix + player)
        return removed, added


class Route:
    """The boards that an event counts on. Events with the same boards share one."""

    def __init__(self, tallies: Sequence[Tally]) -> None:
        self.tallies = tallies
        self.board_ids = ",".join(str(tally.board.id) for tally in tallies)


def stamp(events: Sequence[Event], last_stamp: int) -> tuple[list[int], int]:
    """Each event's game time, and the new last stamp. Stamps rise even if the clock steps back."""
    times = []
    for _, _, _, _, at, arrived_at in events:
        if at is None:
            at = last_stamp = arrived_at if arrived_at > last_stamp else last_stamp + 1
        times.append(at)
    return times, last_stamp


def settle(
    fold: Fold, events: Sequence[Event], times: Sequence[int], routes: Sequence[Route], known: Known
) -> tuple[list[Outcome], list[bytes | int | str]]:
    """Folds new events into the tallies. Gives each one's outcome, and the rows to store, flat."""
    outcomes: list[Outcome] = []
    rows: list[bytes | int | str] = []
    routes_of_new: dict[tuple[bytes, bytes], Route] = {}
    for event, at, route in zip(events, times, routes, strict=True):
        player, match, points, subscore, _, _ = event
        identity = player, match
        if identity in known:
            outcomes.append(_repeat(event, known[identity], routes_of_new.get(identity, route)))
            continue
        standings = []
        try:
            for tally in route.tallies:
                held = tally.changed.get(player) or tally.before.get(player)
                standings.append((tally, held, fold(held, points, subscore, at, match)))
        except OutOfRange as overflow:
            outcomes.append(overflow)
            continue
        prefixes = []
        for tally, held, standing in standings:
            if standing is not held:
                tally.changed[player] = standing
            prefixes.append(standing[0])
        known[identity] = points, subscore, at
        routes_of_new[identity] = route
        rows += player, match, points, subscore, at, route.board_ids
        outcomes.append((False, route, prefixes))
    return outcomes, rows


def _repeat(event: Event, first: tuple[int, int, int], route: Route) -> Outcome:
    player, match, points, subscore, at, _ = event
    given = {"points": points, "subscore": subscore, "played_at": at}
    for (field, value), recorded in zip(given.items(), first, strict=True):
        if value is not None and value != recorded:
            return AlreadyExists(
                f"match_id {quoted(match)} of player {quoted(player)} is already recorded"
                f" with another value of {field}"
            )
    return True, route, [(t.changed.get(player) or t.before[player])[0] for t in route.tallies]
