"""Where archives are kept. All of this blocks, so callers use a thread."""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa
from pyarrow import fs

from rankband.disk import sync
from rankband.errors import DataLoss, InvalidArgument, Unavailable
from rankband.model.boards import Board
from rankband.model.rules import Leaderboard

_S3_OPTIONS = {"endpoint_override", "region", "scheme"}
# Without any progress; a large transfer may take longer.
_TIMEOUT_SECONDS = 3
# So that the columns of a row group take one request.
_READ_AHEAD_BYTES = 128 << 10


def folder_of(leaderboard: Leaderboard, board: Board | None = None) -> str:
    folder = f"{_readable(leaderboard.name)}-{leaderboard.incarnation.hex()}"
    if board is None:
        return folder
    if not board.region:
        return f"{folder}/{board.period}"
    digest = hashlib.sha256(board.region.encode()).hexdigest()[:12]
    return f"{folder}/{board.period}-{_readable(board.region)}-{digest}"


def _readable(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def damaged(name: str, why: object) -> DataLoss:
    return DataLoss(
        f"the archive file {name} is damaged or missing ({why}); restore it,"
        " or write it afresh with `rankband rebuild --period`"
    )


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """What fails in here is the file's fault, unless the store or this machine has failed."""
    try:
        yield
    except (OSError, ValueError, KeyError, IndexError, TypeError, pa.ArrowException) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise _outage(error) from error
        raise damaged(name, str(error).strip()[:200]) from error


class _StoredFile(io.RawIOBase):
    """Raises Unavailable if bytes cannot be fetched. Arrow has one error for that and bad bytes."""

    def __init__(self, file: Any) -> None:
        self._file, self._position = file, 0
        self._size: int = file.size()

    def readable(self) -> bool:
        return True

    seekable = readable

    def readinto(self, buffer: Any) -> int:
        if (wanted := min(len(buffer), self._size - self._position)) <= 0:
            return 0
        with _as_outage():
            data = self._file.read_at(wanted, self._position)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise ValueError("an offset lies before the start")
        self._position = position
        return position

    def close(self) -> None:
        super().close()
        self._file.close()


class Store:
    """Names are relative to the location, which is a folder or `s3://BUCKET/PREFIX`."""

    def __init__(self, location: str) -> None:
        self._is_local = "://" not in location
        if self._is_local:
            self._files, self._root = fs.LocalFileSystem(), str(Path(location).absolute())
            return
        url = urlsplit(location)
        if "@" in url.netloc:
            raise InvalidArgument(
                "the archive's address must not hold credentials;"
                " set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        if url.scheme != "s3":
            raise InvalidArgument(f"the archive {location} is neither a folder nor s3://BUCKET")
        if {name for name, _ in parse_qsl(url.query)} - _S3_OPTIONS:
            raise InvalidArgument(
                f"the archive's address may set only {', '.join(sorted(_S3_OPTIONS))}"
            )
        self._root = url.netloc + url.path.rstrip("/")
        try:
            self._files = fs.S3FileSystem(
                **dict(parse_qsl(url.query)),
                connect_timeout=_TIMEOUT_SECONDS,
                request_timeout=_TIMEOUT_SECONDS,
                retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=2),
            )
        except (OSError, pa.ArrowException) as error:
            raise InvalidArgument(f"the archive {location} cannot be used: {error}") from None

    def check_writable(self) -> None:
        with self.creating(".rankband") as file:
            file.write(b"Frozen boards are kept here.\n")

    @contextmanager
    def creating(self, name: str) -> Iterator[Any]:
        """The file is durable once this ends."""
        path = f"{self._root}/{name}"
        with _as_outage():
            if self._is_local:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
            with self._files.open_output_stream(path, compression=None) as file:
                yield file
            if self._is_local:
                for written in (name, *PurePosixPath(name).parents, ".."):
                    sync(f"{self._root}/{written}")

    def open(self, name: str) -> io.BufferedReader:
        with _as_outage():
            try:
                file = self._files.open_input_file(f"{self._root}/{name}")
                return io.BufferedReader(_StoredFile(file), _READ_AHEAD_BYTES)
            except FileNotFoundError:
                raise damaged(name, "not found") from None

    def names_in(self, folder: str) -> list[str]:
        with _as_outage():
            selector = fs.FileSelector(f"{self._root}/{folder}", allow_not_found=True)
            return [f"{folder}/{info.base_name}" for info in self._files.get_file_info(selector)]

    def delete(self, name: str) -> None:
        with _as_outage(), suppress(FileNotFoundError):
            self._files.delete_file(f"{self._root}/{name}")

    def delete_folder(self, folder: str) -> None:
        with _as_outage(), suppress(FileNotFoundError):
            self._files.delete_dir(f"{self._root}/{folder}")


class RehearsalStore(Store):
    """Reads the live ledger's files, but writes and deletes only within a folder of its own."""

    def __init__(self, location: str, ledger_id: str) -> None:
        super().__init__(location)
        # No leaderboard's folder has a dot in its name.
        self._root += f"/rehearsal.{ledger_id}"
        self._live = Store(location)

    def open(self, name: str) -> io.BufferedReader:
        try:
            return super().open(name)
        except DataLoss:
            return self._live.open(name)

    def names_in(self, folder: str) -> list[str]:
        return sorted({*super().names_in(folder), *self._live.names_in(folder)})


@contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _outage(error) from error


def _outage(error: Exception) -> Unavailable:
    return Unavailable(f"the archive failed: {error}")
