"""The receiving end of an export, which takes a short one for a failure however it ended."""

from collections.abc import Sequence

from rankband.errors import Unavailable
from rankband.v1 import leaderboard_pb2 as pb


class Export:
    def __init__(self, board: pb.BoardRef) -> None:
        self.request = pb.ExportBoardRequest(board=board)
        # Received so far.
        self.players = 0
        self._total: int | None = None

    def entries_of(self, reply: pb.ExportBoardResponse) -> Sequence[pb.Entry]:
        self.players += len(reply.entries)
        self._total = reply.board.total_players
        return reply.entries

    def check_whole(self) -> None:
        if self.players != self._total:
            raise Unavailable(f"the export was cut off after {self.players:,} players; try again")
