"""A leaderboard by plain sorting. It shares no code with the product."""

from collections import defaultdict
from typing import NamedTuple


class Row(NamedTuple):
    player: str
    rank: int
    position: int
    score: int
    subscore: int
    at: int


class Reference:
    def __init__(self, operator="SUM", order="HIGH_FIRST", subscore_order=None, ties="SHARED"):
        self.operator, self.ties = operator, ties
        self.sign = -1 if order == "HIGH_FIRST" else 1
        self.subscore_sign = -1 if subscore_order == "HIGH_FIRST" else 1
        self.events = defaultdict(dict)

    def record(self, player, match, points, subscore, at):
        self.events[player].setdefault(match, (points, subscore, at))

    def standing(self, player):
        events = self.events[player]
        if self.operator == "BEST":
            return min(events.values(), key=self.merit)
        if self.operator == "LATEST":
            return events[max(events, key=lambda match: (events[match][2], match.encode()))]
        points, subscores, times = zip(*events.values(), strict=True)
        moving = [at for p, s, at in events.values() if p or s]
        return sum(points), sum(subscores), max(moving) if moving else min(times)

    def merit(self, standing):
        return self.sign * standing[0], self.subscore_sign * standing[1], standing[2]

    def rows(self):
        standings = {player: self.standing(player) for player in self.events if self.events[player]}
        order = sorted(standings, key=lambda p: (self.merit(standings[p]), p.encode()))
        rows, first_with = [], {}
        for position, player in enumerate(order, 1):
            shared = first_with.setdefault(standings[player][:2], position)
            rank = shared if self.ties == "SHARED" else position
            rows.append(Row(player, rank, position, *standings[player]))
        return rows


def as_rows(entries):
    return [
        Row(e.player_id, e.rank, e.position, e.score, e.subscore, e.achieved_at.ToMicroseconds())
        for e in entries
    ]


def window(rows, index, side):
    size = 2 * side + 1
    start = max(min(index - side, len(rows) - size), 0)
    return rows[start : start + size]
