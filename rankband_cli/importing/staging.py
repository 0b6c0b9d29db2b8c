"""Keeps a file's events in a temporary file, until the service has said which of them it has."""

import pickle
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, NamedTuple

from rich.console import Console
from rich.progress import track

from rankband import limits
from rankband.client.blocking import Client
from rankband.errors import FailedPrecondition, quoted
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.importing.events import EventBatch
from rankband_cli.importing.fingerprints import result_hashes, row_hashes, tags_in
from rankband_cli.importing.overlap import Comparison, Overlap, overlap_of
from rankband_cli.output import count

_IF_NEW = "If all its rows are new results, give this file a name of its own with --source NAME."


class Ambiguous(FailedPrecondition):
    pass


class _Staged(NamedTuple):
    request: bytes
    lines: list[int]
    names: list[str]
    # The index of each row that the service lacks, and its two hashes.
    new: list[int]
    rows: list[int]
    results: list[int]


class Staging:
    def __init__(self, client: Client, leaderboard: str, source: str, scratch: IO[bytes]) -> None:
        self._client = client
        self._leaderboard = leaderboard
        self._scratch = scratch
        self._batches = 0
        self._file = Comparison(source)
        self._first_recorded_line = self._first_new_line = 0
        self._first_new_player = self._last_new_player = ""
        self._edited = Overlap()

    def read(self, batches: Iterable[EventBatch]) -> None:
        """The service looks up one batch while the next is read."""
        waiting: list[tuple[EventBatch, Future[pb.FindEventsResponse]]] = []

        def collect() -> None:
            if waiting:
                batch, found = waiting.pop()
                self._stage(batch, found.result())

        with ThreadPoolExecutor(1) as asker:
            try:
                for batch in batches:
                    collect()
                    request = pb.FindEventsRequest(
                        leaderboard=self._leaderboard,
                        player_ids=batch.players,
                        match_ids=batch.matches,
                    )
                    waiting.append((batch, asker.submit(self._client.call, request)))
            finally:
                collect()

    def resolve_overlap(self, choice: str | None, row_noun: str) -> None:
        """Raises if the file partly overlaps an earlier one, and `choice` does not settle it."""
        if choice == "skip":
            return
        # A file in which every row was edited shares no id with the earlier one.
        for player in {self._first_new_player, self._last_new_player} - {""}:
            request = pb.GetHistoryRequest(
                leaderboard=self._leaderboard, player_id=player, limit=limits.PAGE_ENTRIES
            )
            events = self._client.call(request).events
            self._file.nearby_tags |= tags_in({event.metadata for event in events})
        if (overlap := overlap_of(self._file, self._new_hashes)) is None:
            return
        if overlap.earlier and overlap.earlier.source != self._file.source:
            raise Ambiguous(
                "Nothing was recorded. The file repeats the results of one that was imported with"
                f" --source {quoted(overlap.earlier.source)}. If it is that file, give that name"
                f" again.\n{_IF_NEW}"
            )
        if not (overlap.edited and choice == "edited"):
            raise Ambiguous(self._describe(overlap, row_noun))
        self._edited = overlap

    def edited_batches(self) -> Iterator[EventBatch]:
        """Flagged, so they do not count, and later imports find them recorded."""
        edited, earlier = self._edited
        if earlier is None:
            return
        number, metadata = 0, earlier.encode()
        for staged in self._staged():
            some = staged.new[max(edited.start - number, 0) : max(edited.stop - number, 0)]
            number += len(staged.new)
            if some:
                request = pb.SubmitScoresRequest.FromString(staged.request)
                events = [request.events[index] for index in some]
                flagged = pb.SubmitScoresRequest(
                    leaderboard=request.leaderboard, backfill=request.backfill, events=events
                )
                for event in flagged.events:
                    event.flagged, event.metadata = True, metadata
                yield EventBatch(flagged, [staged.lines[index] for index in some])

    def batches(self) -> Iterator[EventBatch]:
        """Recorded rows go too: they may fill in history, or show that a value has changed."""
        number, metadata, edited = 0, self._file.own_tag().encode(), self._edited.edited
        console = Console(stderr=True)
        for staged in track(
            self._staged(),
            "Sending",
            self._batches,
            console=console,
            transient=True,
            disable=not console.is_terminal,
        ):
            request = pb.SubmitScoresRequest.FromString(staged.request)
            events = request.events
            for index in staged.new:
                if number not in edited:
                    events[index].metadata = metadata
                number += 1
            yield EventBatch(request, staged.lines, staged.names)

    def _stage(self, batch: EventBatch, found: pb.FindEventsResponse) -> None:
        rows, results = row_hashes(batch.matches), result_hashes(batch.results)
        new = list(range(len(rows)))
        if recorded := [event.index for event in found.events]:
            self._file.tags |= tags_in({event.metadata for event in found.events})
            self._file.recorded.add([rows[at] for at in recorded], [results[at] for at in recorded])
            self._first_recorded_line = self._first_recorded_line or batch.lines[recorded[0]]
            new = sorted(set(new).difference(recorded))
            rows, results = [rows[at] for at in new], [results[at] for at in new]
        if new:
            self._file.new.add(rows, results)
            self._first_new_line = self._first_new_line or batch.lines[new[0]]
            self._first_new_player = self._first_new_player or batch.players[new[0]]
            self._last_new_player = batch.players[new[-1]]
        request = batch.request.SerializeToString()
        pickle.dump(
            _Staged(request, batch.lines, list(batch.names), new, rows, results), self._scratch
        )
        self._batches += 1

    def _staged(self) -> Iterator[_Staged]:
        self._scratch.seek(0)
        for _ in range(self._batches):
            yield pickle.load(self._scratch)

    def _new_hashes(self) -> Iterator[tuple[int, int]]:
        for staged in self._staged() if self._file.new.count else ():
            yield from zip(staged.rows, staged.results, strict=True)

    def _describe(self, overlap: Overlap, row_noun: str) -> str:
        recorded, new = self._file.recorded.count, self._file.new.count
        if overlap.edited:
            found = (
                f"The file repeats the results of an earlier one, but {len(overlap.edited):,} of"
                " them with a change in a column that is not imported, or written another way."
            )
            choices = (
                "If it is that file, edited, give --overlap edited: those do not count again.\n"
                "If only the rows that are the same in every column are old, give --overlap skip."
            )
        else:
            found = (
                f"An earlier file had {count(recorded, 'row')} of this one, the first on {row_noun}"
                f" {self._first_recorded_line}, but this is not known to be a longer version of it."
            )
            choices = "If those are the same results, give --overlap skip: it adds " + (
                f"the other {count(new, 'row')}, the first on {row_noun} {self._first_new_line},"
                " including any old row that was edited, so undo such edits first."
                if new
                else "nothing."
            )
        return f"Nothing was recorded. {found}\n{_IF_NEW}\n{choices}"
