"""Copies an embedded service's data folder into a cluster."""

import asyncio
import shutil
from contextlib import AsyncExitStack
from io import SEEK_END
from pathlib import Path

from rankband.archive.columns import FILE_KINDS
from rankband.archive.store import Store
from rankband.clock import system_clock
from rankband.errors import FailedPrecondition
from rankband.ledger import Ledger
from rankband.ledger.postgres.from_sqlite import Move, Moved
from rankband.ledger.sqlite.database import SqliteDatabase
from rankband_cli import data_folder
from rankband_cli.cluster.config import Config
from rankband_cli.cluster.roles import archive_of, open_ledger


async def move_into_cluster(folder: Path, config: Config) -> Moved:
    if not (folder / data_folder.LEDGER_FILE).exists():
        raise FailedPrecondition(f"{folder} is not a data folder: it has no ledger")
    async with AsyncExitStack() as stack:
        stack.enter_context(data_folder.exclusive_use(folder))
        source = Ledger([SqliteDatabase(folder / data_folder.LEDGER_FILE)])
        stack.push_async_callback(source.close)
        target = await open_ledger(config)
        stack.push_async_callback(target.close)

        move = Move(source, target)
        await move.plan()
        old, new = Store(data_folder.archive_location(folder)), archive_of(config, target)
        frozen = [stem + kind for stem in move.archive_stems() for kind in FILE_KINDS]
        for name in *frozen, *await move.event_files():
            await asyncio.to_thread(_copy, old, new, name)
        moved = await move.run(system_clock())
        (folder / data_folder.MOVED_FILE).touch()
        return moved


def _copy(old: Store, new: Store, name: str) -> None:
    with old.open(name) as source:
        # The two may be one place, or an earlier attempt may have got this far.
        if name in new.names_in(name.rpartition("/")[0]):
            with new.open(name) as present:
                if present.seek(0, SEEK_END) == source.seek(0, SEEK_END):
                    return
            source.seek(0)
        with new.creating(name) as copy:
            shutil.copyfileobj(source, copy)
