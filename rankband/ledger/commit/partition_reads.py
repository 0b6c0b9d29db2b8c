"""What a commit reads of its partition."""

import json
from collections.abc import Collection, Sequence
from functools import partial

from rankband.ledger.commit.known_events import known_events
from rankband.ledger.database import Transaction
from rankband.ledger.standings import read_standings
from rankband.model.events import ID_SEPARATOR, Event, StoredEvent
from rankband.model.fold import Standing
from rankband.model.rules import Leaderboard
from rankband.model.totals import totals_of


def members_read_for(leaderboard: Leaderboard, player: bytes, groups: bytes) -> list[bytes]:
    """Those whose standings an event may change."""
    if not leaderboard.names_groups:
        return [player]
    members = [leaderboard.grouping.member(player, name) for name in groups.split(ID_SEPARATOR)]
    return [*members, *totals_of(leaderboard, members)]


class PartitionReads:
    def __init__(self, tx: Transaction, leaderboard_id: int, partition: int) -> None:
        self.tx = tx
        self.leaderboard_id = leaderboard_id
        self.partition = partition

    def known_events(self, identities: list[bytes]) -> dict[bytes, StoredEvent]:
        """Of events, or of seats. It may give others too."""
        return known_events(self.tx, self.leaderboard_id, self.partition, identities)

    def suspects(self, events: Sequence[Event]) -> set[bytes]:
        """The players to look for in the blocklist."""
        return {event.player for event in events}

    def standings(self, board_id: int, players: list[bytes]) -> dict[bytes, Standing]:
        """It may give other players' too."""
        where = board_id, self.partition
        return self.tx.find(("save_standings", *where), players, partial(read_standings, *where))

    def heads(self, board_ids: Collection[int]) -> dict[int, bytes]:
        return dict(self.tx.rows("heads_on_partition", json.dumps(list(board_ids)), self.partition))
