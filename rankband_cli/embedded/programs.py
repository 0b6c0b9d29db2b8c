"""Finds a Valkey or Redis server to run, or installs one."""

import fcntl
import logging
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from rankband.errors import FailedPrecondition

log = logging.getLogger(__name__)

_OLDEST_MAJOR_VERSION = 7
_PACKAGE = "valkey-server >=8,<10"


async def find_node_program() -> Path:
    for name in ("valkey-server", "redis-server"):
        if found := shutil.which(name):
            if _major_version(Path(found)) >= _OLDEST_MAJOR_VERSION:
                return Path(found)
            log.warning("%s is not version %d or later; not using it", found, _OLDEST_MAJOR_VERSION)

    cache = platformdirs.user_cache_path("rankband", ensure_exists=True)
    prefix = cache / "valkey"
    program, finished = prefix / "bin" / "valkey-server", prefix / "installed"
    with (cache / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished.exists() and program.exists()):
            log.info("No Valkey or Redis on PATH: installing conda-forge's Valkey into %s", prefix)
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                await install_from_conda_forge([_PACKAGE], prefix)
            except Exception as error:
                raise FailedPrecondition(
                    f"could not install Valkey ({error}); put valkey-server or redis-server"
                    f" {_OLDEST_MAJOR_VERSION}.0 or later on PATH"
                ) from error
            finished.touch()
    log.info("Using conda-forge's Valkey from %s", prefix)
    return program


async def install_from_conda_forge(specs: Sequence[str], prefix: Path) -> None:
    # Slow to import, and needed once.
    import rattler

    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=system)
    await rattler.install(records, prefix, show_progress=False)


def _major_version(program: Path) -> int:
    output = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    found = re.search(r"v=(\d+)", output)
    return int(found[1]) if found else 0
