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
# Points, subscore, game time and board ids of events, by identity.
Stored = dict[bytes, tuple[int, int, int, str]]

# UTF-8 never holds this byte.
ID_SEPARATOR = b"\xff"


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


def identities_of(events: Sequence[Event]) -> list[bytes]:
    """With the leaderboard, what makes an event count once."""
    return [event[0] + ID_SEPARATOR + event[1] for event in events]


def settle(
    fold: Fold,
    events: Sequence[Event],
    identities: Sequence[bytes],
    times: Sequence[int],
    routes: Sequence[Route],
    known: Stored,
) -> tuple[list[Outcome], Stored]:
    """Folds new events into the tallies. Gives each event's outcome, and the ones to store."""
    outcomes: list[Outcome] = []
    new: Stored = {}
    for event, identity, at, route in zip(events, identities, times, routes, strict=True):
        if identity in known or identity in new:
            outcomes.append(_repeat(event, known.get(identity) or new[identity], route))
            continue
        player, match, points, subscore, _, _ = event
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
        new[identity] = points, subscore, at, route.board_ids
        outcomes.append((False, route, prefixes))
    return outcomes, new


def _repeat(event: Event, first: tuple[int, int, int, str], route: Route) -> Outcome:
    player, match, points, subscore, at, _ = event
    given = {"points": points, "subscore": subscore, "played_at": at}
    for (field, value), recorded in zip(given.items(), first[:3], strict=True):
        if value is not None and value != recorded:
            return AlreadyExists(
                f"match_id {quoted(match)} of player {quoted(player)} is already recorded"
                f" with another value of {field}"
            )
    return True, route, [(t.changed.get(player) or t.before[player])[0] for t in route.tallies]
