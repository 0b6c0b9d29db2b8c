"""A real PostgreSQL whose clock can be moved while it runs, by libfaketime."""

import shutil
from pathlib import Path

from rankband_cli.local.servers import LocalPostgres

_LIBRARY = Path(__file__).parents[2] / ".venv/tools/faketime/lib/faketime/libfaketime.so.1"


class SkewablePostgres(LocalPostgres):
    def skew_clock(self, seconds):
        """Each of its processes follows within a second or two."""
        (new := self._folder / "skew.new").write_text(f"{seconds:+}\n")
        new.chmod(0o644)
        new.rename(self._folder / "skew")

    def _unprivileged(self, folder):
        self._folder = folder
        # Its user may reach no other folder.
        shutil.copy(_LIBRARY, folder)
        self.skew_clock(0)
        path, become, options = super()._unprivileged(folder)
        settings = [
            f"LD_PRELOAD={path}/{_LIBRARY.name}",
            f"FAKETIME_TIMESTAMP_FILE={path}/skew",
            "FAKETIME_CACHE_DURATION=1",
            "DONT_FAKE_MONOTONIC=1",
            "NO_FAKE_STAT=1",
        ]
        return path, [*become, "env", *settings], options
