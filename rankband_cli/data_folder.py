"""The data folder of the embedded service, and how the command line finds a running one."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs

from rankband.disk import sync
from rankband.errors import FailedPrecondition
from rankband.model.access import new_secret
from rankband.settings import check_key_text

ADMIN_KEY_FILE = "admin.key"
MOVED_FILE = "moved-to-a-cluster"
LEDGER_FILE = "ledger.sqlite3"
ARCHIVE_LOCATION_FILE = "archive.location"


class RunningService(NamedTuple):
    port: int
    data_dir: Path

    def admin_key(self) -> str:
        return (self.data_dir / ADMIN_KEY_FILE).read_text().strip()


def default_data_dir() -> Path:
    return platformdirs.user_data_path("rankband") / "data"


@contextmanager
def exclusive_use(data_dir: Path) -> Iterator[None]:
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (data_dir / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FailedPrecondition(
                f"the data folder {data_dir} is in use by a running Rankband;"
                " stop that one or choose another --data-dir"
            ) from None
        yield


def archive_location(data_dir: Path) -> str:
    remembered = data_dir / ARCHIVE_LOCATION_FILE
    return remembered.read_text() if remembered.exists() else str(data_dir / "archive")


def private_file(path: Path) -> Path:
    path.touch(mode=0o600)
    path.chmod(0o600)
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` only once it is whole."""
    if not path.parent.is_dir():
        raise FailedPrecondition(f"there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        # Such as a pipe or /dev/stdout.
        yield path
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def ensure_admin_key(data_dir: Path, preset: str | None) -> str:
    """The preset key, else the one in the file, else a new one. The file ends up holding it."""
    path = private_file(data_dir / ADMIN_KEY_FILE)
    stored = path.read_text().strip()
    key = check_key_text(
        "RANKBAND_ADMIN_KEY" if preset else str(path), preset or stored or new_secret()
    )
    if key != stored:
        path.write_text(key + "\n")
        sync(path)
    return key


@contextmanager
def announced(service: RunningService) -> Iterator[None]:
    """Lists a service for this user's commands. The lock on the entry shows that it is alive."""
    _registry().mkdir(mode=0o700, parents=True, exist_ok=True)
    path = _registry() / f"{service.port}.json"
    with path.open("w") as entry:
        json.dump({"data_dir": str(service.data_dir)}, entry)
        entry.flush()
        fcntl.flock(entry, fcntl.LOCK_EX)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def running_services() -> list[RunningService]:
    services = []
    for path in sorted(_registry().glob("*.json")):
        with suppress(FileNotFoundError), path.open() as entry:
            try:
                fcntl.flock(entry, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                services.append(RunningService(int(path.stem), Path(json.load(entry)["data_dir"])))
    return services


def _registry() -> Path:
    return platformdirs.user_state_path("rankband") / "running"
