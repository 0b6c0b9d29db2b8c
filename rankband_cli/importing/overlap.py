"""Tells how a file without match ids stands to the files that were imported before it.

Two rows that say the same may be one result or two. They are taken for one only if this file has
all of the earlier file's rows.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rankband_cli.importing.fingerprints import MODULUS, FileTag


@dataclass
class RowSums:
    """A count of some rows, and their two fingerprints."""

    count: int = 0
    rows: int = 0
    results: int = 0

    def add(self, rows: list[int], results: list[int]) -> None:
        self.count += len(rows)
        self.rows += sum(rows)
        self.results += sum(results)


@dataclass
class Comparison:
    """A file's rows, by whether the service has them."""

    source: str
    recorded: RowSums = field(default_factory=RowSums)
    new: RowSums = field(default_factory=RowSums)
    # Of the files that brought the recorded rows. Rows from before there were tags have none.
    tags: set[FileTag] = field(default_factory=set)
    # Of files that brought other rows of the players who have the first and the last new row.
    nearby_tags: set[FileTag] = field(default_factory=set)

    def own_tag(self) -> FileTag:
        recorded, new = self.recorded, self.new
        return FileTag(
            recorded.rows + new.rows, recorded.results + new.results, recorded.rows, self.source
        )


class Overlap(NamedTuple):
    """With an earlier file, some of whose rows are missing from this one or differ."""

    # The new rows, counted from 0, that differ from its rows only in columns that are not imported.
    edited: range = range(0)
    earlier: FileTag | None = None


def overlap_of(
    file: Comparison, new_rows: Callable[[], Iterable[tuple[int, int]]]
) -> Overlap | None:
    """None if every new row can be added. `new_rows` gives the two hashes of each, in order."""
    recorded, new = file.recorded, file.new
    # A file without a name may be one whose name was forgotten.
    tags = file.tags | {tag for tag in file.nearby_tags if file.source in ("", tag.source)}
    if not tags:
        return Overlap() if recorded.count and new.count else None

    def runs(hashes: Iterable[int], start: int, total: int) -> Iterator[tuple[int, int, int]]:
        """Fingerprints of the recorded rows plus a run of new ones, each with that run's bounds."""
        before = 0
        for index, one in enumerate(hashes):
            yield (start + total - before) % MODULUS, index, new.count
            before += one
            yield (start + before) % MODULUS, 0, index + 1
            if recorded.count:
                yield (start + one) % MODULUS, index, index + 1

    # An earlier import of this file, or of a shorter version, did not record every row.
    whole = {tag.rows for tag in tags}
    hashes = (row for row, _ in new_rows())
    if any(found in whole for found, _, _ in runs(hashes, recorded.rows, new.rows)):
        return None
    by_results = {tag.results: tag for tag in tags}
    hashes = (result for _, result in new_rows())
    edits = (run for run in runs(hashes, recorded.results, new.results) if run[0] in by_results)
    if longest := max(edits, key=lambda run: run[2] - run[1], default=None):
        return Overlap(range(*longest[1:]), by_results[longest[0]])
    return None if not recorded.count or _extends_whole_files(file) else Overlap()


def _extends_whole_files(file: Comparison) -> bool:
    rows, results = file.recorded.rows % MODULUS, file.recorded.results % MODULUS
    if any(tag.base == rows for tag in file.nearby_tags):
        # These rows have had another continuation, which this file lacks.
        return False
    latest_versions = {tag.rows for tag in file.tags} - {tag.base for tag in file.tags}
    return sum(latest_versions) % MODULUS == rows or any(
        tag.results == results for tag in file.tags
    )
