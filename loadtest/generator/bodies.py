"""Requests made many at a time, by writing ids and points into copies of one encoded request."""

import re
from collections.abc import Callable

import numpy as np
from google.protobuf.message import Message

from loadtest.generator.wire import path_of
from loadtest.players import ID_BYTES, MOST_POINTS, Numbers, as_ids
from rankband.v1 import leaderboard_pb2 as pb

ANY_PLAYER, ANY_MATCH = "P" * ID_BYTES, "M" * ID_BYTES
ANY_EVENT = pb.ScoreEvent(player_id=ANY_PLAYER, match_id=ANY_MATCH, points=MOST_POINTS)
_ANY_POINTS = pb.ScoreEvent(points=MOST_POINTS).SerializeToString()


class Template:
    def __init__(self, request: Message, encode: Callable[[Message], bytes] | None = None) -> None:
        """ANY_PLAYER and ANY_MATCH are blanks, and so are MOST_POINTS in protobuf's encoding."""
        self.path = path_of(type(request))
        encoded = encode(request) if encode else request.SerializeToString()
        self._row = np.frombuffer(encoded, np.uint8)

        def blanks(mark: bytes, width: int) -> Numbers:
            ends = [found.end() for found in re.finditer(re.escape(mark), encoded)]
            return (np.array(ends, np.int64)[:, None] + np.arange(-width, 0)).ravel()

        self._players = blanks(ANY_PLAYER.encode(), ID_BYTES)
        self._matches = blanks(ANY_MATCH.encode(), ID_BYTES)
        self._points = blanks(_ANY_POINTS, 1)

    def fill(
        self, players: Numbers, matches: Numbers | None = None, points: Numbers | None = None
    ) -> list[bytes]:
        """A request for each row of the arguments; a row has a value for each blank."""
        rows = np.tile(self._row, (len(players), 1))
        for columns, numbers in ((self._players, players), (self._matches, matches)):
            if len(columns) and numbers is not None:
                rows[:, columns] = as_ids(numbers.ravel()).reshape(len(rows), len(columns))
        if len(self._points) and points is not None:
            rows[:, self._points] = points.reshape(len(rows), len(self._points))
        return list(rows.view(f"V{len(self._row)}").ravel().tolist())
