"""What makes an event a duplicate: its identity is on record, and with the same values.

A commit looks the identities up with `rankband/ledger/commit/known_events.py`.
"""

from collections.abc import Sequence

from rankband.errors import AlreadyExists, quoted
from rankband.model.events import FLAGGED, ID_SEPARATOR, RETIMED, Event, StoredEvent


def identities_of(events: Sequence[Event]) -> list[bytes]:
    """With the leaderboard, what makes an event count once."""
    return [event.player + ID_SEPARATOR + event.match for event in events]


def conflict_between(event: Event, stored: StoredEvent) -> AlreadyExists | None:
    """None if it is a true duplicate. A value that the retry leaves out is no conflict."""
    scope = event.scope
    for field, given, recorded in (
        ("points", event.points, stored.points),
        ("subscore", event.subscore, stored.subscore),
        ("played_at", None if stored.state & RETIMED else event.played_at, stored.played_at),
        ("only_periods", scope.only_periods or None, stored.only_periods),
        ("region", scope.region if scope.region_is_given else None, stored.region),
        ("metadata", event.metadata or None, stored.metadata),
        ("groups", event.groups or None, stored.groups),
        ("flagged", scope.flagged or None, bool(stored.state & FLAGGED)),
    ):
        if given is not None and given != recorded:
            return AlreadyExists(
                f"match_id {quoted(event.match)} of player {quoted(event.player)} is already"
                f" recorded with another value of {field}"
            )
    return None
