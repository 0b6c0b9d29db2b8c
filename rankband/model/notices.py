"""The news that a board has been frozen or revised, and the webhooks that take it."""

from typing import NamedTuple

from rankband.clock import set_time
from rankband.v1 import leaderboard_pb2 as pb


class Notice(NamedTuple):
    # Its place in the feed.
    number: int
    id: str
    leaderboard: str
    period: str
    region: str
    revision: int
    made_at: int

    def described(self) -> pb.Notice:
        ref = pb.BoardRef(leaderboard=self.leaderboard, period=self.period, region=self.region)
        notice = pb.Notice(id=self.id, board=ref, revision=self.revision)
        set_time(notice.time, self.made_at)
        return notice


class Message(NamedTuple):
    """What is posted to a webhook."""

    id: str
    body: bytes


class Webhook(NamedTuple):
    id: str
    url: str
    secret: str
    # As for a key: names and prefixes, or none for no limit.
    leaderboards: frozenset[str]
    created_at: int
