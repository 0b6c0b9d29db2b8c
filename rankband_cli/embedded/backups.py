"""A data folder as one zip file: the ledger at one moment, its archive, and the admin key."""

import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import apsw

from rankband.archive.columns import FILE_KINDS
from rankband.archive.store import Store
from rankband.disk import sync
from rankband.errors import DataLoss, FailedPrecondition
from rankband.ledger.database import migrations_of, refuse_newer_format
from rankband_cli import data_folder
from rankband_cli.data_folder import ADMIN_KEY_FILE, LEDGER_FILE

_LEADERBOARDS = "SELECT name FROM leaderboards WHERE name IS NOT NULL ORDER BY name"
_ARCHIVES = """
    SELECT archive FROM boards JOIN leaderboards ON leaderboards.id = leaderboard
    WHERE archive IS NOT NULL AND name IS NOT NULL
"""
_EVENT_FILES = """
    SELECT event_files.name FROM event_files JOIN leaderboards ON leaderboards.id = leaderboard
    WHERE leaderboards.name IS NOT NULL
        AND NOT (gap_after < first_identity AND last_identity <= gap_through)
"""
_ATTEMPTS = 3
_REPLACED = LEDGER_FILE, f"{LEDGER_FILE}-wal", f"{LEDGER_FILE}-shm", ADMIN_KEY_FILE, "archive"
_NOT_CARRIED_OVER = data_folder.ARCHIVE_LOCATION_FILE, data_folder.MOVED_FILE


class Contents(NamedTuple):
    leaderboards: list[str]
    archive_stems: list[str]
    event_files: list[str]


def back_up(folder: Path, target: Path) -> Contents:
    """The service may be running."""
    if not (folder / LEDGER_FILE).exists():
        raise FailedPrecondition(f"{folder} has no ledger; name the data folder with --data-dir")
    for _ in range(_ATTEMPTS - 1):
        # A correction may have replaced a file since the ledger was copied.
        with suppress(DataLoss):
            return _write(folder, target)
    return _write(folder, target)


def _write(folder: Path, target: Path) -> Contents:
    store = Store(data_folder.archive_location(folder))
    with (
        data_folder.replacing(target) as partial,
        tempfile.TemporaryDirectory(prefix=".rankband-", dir=target.parent) as scratch,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as backup,
    ):
        copy = Path(scratch, LEDGER_FILE)
        try:
            with closing(
                apsw.Connection(str(folder / LEDGER_FILE), apsw.SQLITE_OPEN_READONLY)
            ) as ledger:
                ledger.set_busy_timeout(10_000)
                ledger.execute("VACUUM INTO ?", [str(copy)])
        except apsw.Error as error:
            raise FailedPrecondition(f"the ledger could not be copied: {error}") from None
        contents = _contents_of(copy)
        frozen = [stem + kind for stem in contents.archive_stems for kind in FILE_KINDS]
        for name in *frozen, *contents.event_files:
            member = backup.open(f"archive/{name}", "w", force_zip64=True)
            with member, store.open(name) as file:
                shutil.copyfileobj(file, member)
        backup.write(copy, LEDGER_FILE)
        backup.write(folder / ADMIN_KEY_FILE, ADMIN_KEY_FILE)
    return contents


def restore(
    source: Path, folder: Path, approve: Callable[[Contents], None]
) -> tuple[Contents, Path | None]:
    """Gives what was restored, and where the folder's former data now is."""
    with data_folder.exclusive_use(folder), tempfile.TemporaryDirectory(dir=folder) as scratch:
        try:
            with zipfile.ZipFile(source) as backup:
                backup.extractall(scratch)
            contents = _contents_of(Path(scratch, LEDGER_FILE))
        except (zipfile.BadZipFile, zlib.error, EOFError, apsw.Error) as error:
            raise DataLoss(
                f"{source} is damaged, or is not a backup ({error}); nothing was changed"
            ) from None
        former = None
        # Even without a ledger: SQLite would replay a leftover log over the restored one.
        if present := [one for one in _REPLACED + _NOT_CARRIED_OVER if (folder / one).exists()]:
            approve(contents)
            former = Path(tempfile.mkdtemp(prefix="before-restore-", dir=folder))
            for name in present:
                (folder / name).rename(former / name)
        # The ledger last, so that a folder that has one is whole.
        for name in reversed(_REPLACED):
            if (path := Path(scratch, name)).exists():
                for one in (path, *path.rglob("*")):
                    sync(one)
                path.replace(folder / name)
        sync(folder)
    return contents, former


def _contents_of(path: Path) -> Contents:
    with closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)) as ledger:
        refuse_newer_format(
            "the ledger", ledger.pragma("user_version"), len(migrations_of("sqlite"))
        )
        names = [name for (name,) in ledger.execute(_LEADERBOARDS)]
        stems = [json.loads(one)["stem"] for (one,) in ledger.execute(_ARCHIVES)]
        # A ledger of an earlier format has none.
        files = ledger.execute(_EVENT_FILES) if ledger.table_exists(None, "event_files") else ()
        return Contents(names, stems, [name for (name,) in files])
