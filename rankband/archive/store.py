"""Where archives are kept. All of this blocks, so callers use a thread."""

import hashlib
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

    def open(self, name: str) -> Any:
        return self._files.open_input_file(f"{self._root}/{name}")

    @contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        """A failure to read is the file's fault if the store still answers, and else an outage."""
        try:
            yield
        except (OSError, ValueError, KeyError, IndexError, TypeError, pa.ArrowException) as error:
            with _as_outage():
                self._files.get_file_info(f"{self._root}/{name}")
            why = "not found" if isinstance(error, FileNotFoundError) else str(error).strip()[:200]
            raise damaged(name, why) from error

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


@contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"the archive failed: {error}") from error
