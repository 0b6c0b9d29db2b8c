"""The model: a score is the sum of a player's events, and a rank counts the higher scores.

While a call is open, an event may or may not have been applied. That gives each player a least and
a most score for the time of a reply, and the reply must fit between them. Points are positive.
An unmarked reply must also agree with itself.
"""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from faults.history import ALL_TIME

# How old an unmarked answer may be.
SLACK_SECONDS = 1.0
# A process may still be failing this long after a fault was healed.
AFTERMATH_SECONDS = 4.0


class _Totals:
    """Each player's points among the events before a moment. Quick if moments are near."""

    def __init__(self, size, times, players, points):
        order = np.argsort(times, kind="stable")
        self._times, self._players, self._points = times[order], players[order], points[order]
        self._totals, self._taken = np.zeros(size, np.int64), 0

    def before(self, moment):
        wanted = self._times.searchsorted(moment)
        some = slice(*sorted((self._taken, wanted)))
        change = np.add if wanted > self._taken else np.subtract
        change.at(self._totals, self._players[some], self._points[some])
        self._taken = wanted
        return self._totals


class Board:
    def __init__(self, events, season):
        here = (np.array(events.season) == season) | (season == ALL_TIME)
        players, points = np.array(events.player), np.array(events.points, np.int64)
        voided = [number for number in events.voids if here[number]]
        void_times = np.array([events.voids[number] for number in voided]).reshape(-1, 2)
        self._sent, self._acked = (
            _Totals(events.players, np.array(times)[here], players[here], points[here])
            for times in (events.sent, events.acked)
        )
        self._void_sent, self._void_acked = (
            _Totals(events.players, times, players[voided], points[voided])
            for times in void_times.T
        )

    def bounds(self, since, until):
        """Each player's least and most score at any time between two moments. 0 is no score."""
        least = self._acked.before(since) - self._void_sent.before(until)
        most = self._sent.before(until) - self._void_acked.before(since)
        return least, most


def check(history):
    """Yields what is wrong with the replies."""
    by_board = defaultdict(list)
    for sighting in sorted(history.sightings, key=_since):
        by_board[sighting.leaderboard, sighting.season].append(sighting)
    is_strict = strictness(history)
    for (leaderboard, season), sightings in by_board.items():
        board = Board(history.events[leaderboard], season)
        for seen in sightings:
            problems = list(_misfits(seen, *board.bounds(_since(seen), seen.ended)))
            if seen.stale_since is None:
                problems += contradictions(seen)
            if is_strict(seen):
                problems += _unread_writes(seen, board.bounds(seen.began, seen.ended)[0])
            for problem in problems[:1]:
                yield (
                    f"at {seen.began:.2f}-{seen.ended:.2f}: {seen.call} by {seen.router}"
                    f" on {leaderboard}/{season or 'all'}: {problem}"
                )


def strictness(history):
    """With nothing broken, a player's own rank gets no slack."""
    starts, ends = np.array([fault[2:] for fault in history.faults]).reshape(-1, 2).T
    return lambda seen: (
        seen.call == "GetRank"
        and seen.stale_since is None
        and not np.any((starts < seen.ended) & (seen.began < ends + AFTERMATH_SECONDS))
    )


def _since(seen):
    return (seen.began if seen.stale_since is None else seen.stale_since) - SLACK_SECONDS


def _misfits(seen, least, most):
    listed = [player for player, _, _ in seen.entries]
    if len({*listed, *seen.unranked}) < len(listed) + len(seen.unranked):
        yield "a player is listed twice"
    for player in seen.unranked:
        if least[player] > 0:
            yield f"p{player} is unranked, but has at least {least[player]}"
    for player, score, rank in seen.entries:
        if not max(least[player], 1) <= score <= most[player]:
            yield f"p{player} has the score {score}, not {least[player]} to {most[player]}"
        best, worst = (1 + np.count_nonzero(scores > score) for scores in (least, most))
        if (rank or seen.call != "Submit") and not best <= rank <= worst:
            yield f"p{player} has the rank {rank}, not {best} to {worst}"
    fewest, at_most = np.count_nonzero(least > 0), np.count_nonzero(most)
    if seen.total is not None and not fewest <= seen.total <= at_most:
        yield f"the total is {seen.total}, not {fewest} to {at_most}"
    for lowest, _, _ in seen.buckets:
        counted = sum(players for start, _, players in seen.buckets if start >= lowest)
        fewest, at_most = (np.count_nonzero(scores >= lowest) for scores in (least, most))
        if not fewest <= counted <= at_most:
            yield f"{counted} players have {lowest} or more, not {fewest} to {at_most}"
    for percent, score in seen.cutoffs:
        within = _players_within(percent, seen.total)
        if not np.count_nonzero(least > score) < within <= np.count_nonzero(most >= score):
            yield f"the top {percent:g}% did not end at {score}"
    if seen.page:
        scores = [score for _, score, _ in seen.entries]
        if scores != sorted(scores, reverse=True):
            yield "the page is out of order"
        has_more_before, has_more_after = seen.page
        high, low = scores[0] if has_more_before else np.inf, scores[-1] if has_more_after else 0
        between = np.flatnonzero((least == most) & (low < least) & (least < high))
        for player in set(between.tolist()).difference(listed):
            yield f"the page lacks p{player}, who stood still"


def contradictions(seen):
    """What no one board could have given, whatever its history."""
    places = [(at, *entry) for at, entry in zip(seen.positions, seen.entries, strict=False)]
    for position, player, _, rank in places:
        if not 1 <= rank <= position <= seen.total:
            yield f"p{player} has the rank {rank} and the position {position} of {seen.total}"
    for (at, one, score, rank), (next_at, other, next_score, next_rank) in pairwise(
        places if seen.page else sorted(places)
    ):
        if next_at == at or next_score > score or (seen.page and next_at != at + 1):
            yield f"p{other} at position {next_at} cannot follow p{one} at {at}"
        if next_rank != rank if next_score == score else next_rank <= at:
            yield f"p{other} at rank {next_rank} cannot follow p{one} at {rank}"
    if seen.page and places and seen.page != (places[0][0] > 1, places[-1][0] < seen.total):
        yield f"the tokens do not suit positions {places[0][0]} to {places[-1][0]} of {seen.total}"
    if seen.call == "GetDistribution":
        yield from _distribution_contradictions(seen)


def _distribution_contradictions(seen):
    if (counted := sum(players for _, _, players in seen.buckets)) != seen.total:
        yield f"the buckets hold {counted} players of {seen.total}"
    if any(one[1] + 1 != other[0] for one, other in pairwise(seen.buckets)):
        yield "the buckets do not join up"
    if any(one[1] < other[1] for one, other in pairwise(sorted(seen.cutoffs))):
        yield "the cutoffs are out of order"
    for percent, score in seen.cutoffs:
        above = sum(players for lowest, _, players in seen.buckets if lowest > score)
        beside = sum(players for low, high, players in seen.buckets if low <= score <= high)
        if not above < _players_within(percent, seen.total) <= above + beside:
            yield f"the top {percent:g}% cannot end at {score}, by the buckets"


def _players_within(percent, total):
    return np.count_nonzero(100 * np.arange(1, total + 1) / total <= percent)


def _unread_writes(seen, least):
    for player, score in [entry[:2] for entry in seen.entries] + [(p, 0) for p in seen.unranked]:
        if score < least[player]:
            yield f"p{player} has the score {score}, after {least[player]} was acknowledged"
