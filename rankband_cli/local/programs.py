"""Finds the servers to run on this machine, or installs them into a cache folder."""

import asyncio
import fcntl
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

import platformdirs

from rankband.errors import FailedPrecondition

log = logging.getLogger(__name__)

_OLDEST_NODE = 7
_OLDEST_POSTGRES = 14
_DEBIAN_ZOOKEEPER = Path("/usr/share/java/zookeeper.jar")
# What a ZooKeeper server loads, of the many packages that Debian's depends on.
_ZOOKEEPER_PACKAGES = (
    "libzookeeper-java",
    "libcommons-cli-java",
    "libcommons-io-java",
    "libdropwizard-metrics-java",
    "libnetty-java",
    "libslf4j-java",
    "libsnappy-java",
)


async def find_node_program() -> Path:
    for name in ("valkey-server", "redis-server"):
        if found := shutil.which(name):
            if _major_version(Path(found)) >= _OLDEST_NODE:
                return Path(found)
            log.warning("%s is not version %d or later; not using it", found, _OLDEST_NODE)
    advice = f"put valkey-server or redis-server {_OLDEST_NODE}.0 or later on PATH"
    install = partial(install_from_conda_forge, ["valkey-server >=8,<10"])
    return await _cached("valkey", "bin/valkey-server", install, advice)


async def find_postgres_programs() -> Path:
    """The folder with initdb and postgres."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"), reverse=True)  # noqa: ASYNC240
    for found in (*map(Path, filter(None, [shutil.which("postgres")])), *debian):
        if _major_version(found) >= _OLDEST_POSTGRES:
            return found.resolve().parent
    advice = f"put the programs of PostgreSQL {_OLDEST_POSTGRES} or later on PATH"
    install = partial(install_from_conda_forge, ["postgresql 18.*"])
    # Root's own cache is closed to the user that PostgreSQL then runs as.
    shared = None if os.geteuid() else platformdirs.site_cache_path("rankband")
    return (await _cached("postgresql", "bin/postgres", install, advice, shared)).parent


async def find_zookeeper_command() -> list[str]:
    """It takes a configuration file."""
    if home := os.environ.get("ZOOKEEPER_HOME"):
        class_path = f"{home}/lib/*{os.pathsep}{home}/*"
    elif _DEBIAN_ZOOKEEPER.exists():  # noqa: ASYNC240
        # Its manifest lacks these two: for logging, and for TLS.
        more = map(_DEBIAN_ZOOKEEPER.with_name, ("slf4j-simple.jar", "netty-codec.jar"))
        class_path = os.pathsep.join(map(str, (_DEBIAN_ZOOKEEPER, *more)))
    else:
        advice = "set ZOOKEEPER_HOME to an unpacked release of Apache ZooKeeper"
        jar = await _cached("zookeeper", "usr/share/java/zookeeper.jar", _unpack_zookeeper, advice)
        class_path = f"{jar.parent}/*"
    install = partial(install_from_conda_forge, ["openjdk 17.*"])
    java = shutil.which("java") or await _cached("java", "bin/java", install, "put java on PATH")
    small = "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"
    return [str(java), *small, "-cp", class_path, "org.apache.zookeeper.server.ZooKeeperServerMain"]


async def install_from_conda_forge(specs: Sequence[str], prefix: Path) -> None:
    # Slow to import, and needed once.
    import rattler

    log.info("Installing conda-forge's %s into %s", ", ".join(specs), prefix)
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=system)
    await rattler.install(records, prefix, show_progress=False)


async def unpack_from_debian(command: Sequence[str], prefix: Path) -> None:
    """With package lists of its own, so that it needs no root and changes nothing else.

    `command` is one of apt-get's that downloads packages.
    """
    work = prefix / "downloads"
    (work / "partial").mkdir(parents=True)
    apt = "apt-get", "-o", f"Dir::State::Lists={work}", "-o", f"Dir::Cache={work}"

    def unpack() -> None:
        run = partial(subprocess.run, cwd=work, check=True, capture_output=True)
        run([*apt, "update"])
        run([*apt, *command])
        for package in work.rglob("*.deb"):
            run(["dpkg-deb", "--extract", package, prefix])
        shutil.rmtree(work)

    await asyncio.to_thread(unpack)


async def _unpack_zookeeper(prefix: Path) -> None:
    log.info("Unpacking Debian's ZooKeeper into %s", prefix)
    await unpack_from_debian(["download", *_ZOOKEEPER_PACKAGES], prefix)
    # Of the many loggers that slf4j comes with, it can use only one.
    for jar in prefix.glob("usr/share/java/*slf4j*"):  # noqa: ASYNC240
        if not jar.name.startswith(("slf4j-api", "slf4j-simple")):
            jar.unlink()


async def _cached(
    name: str,
    program: str,
    install: Callable[[Path], Awaitable[None]],
    advice: str,
    shared_cache: Path | None = None,
) -> Path:
    prefix = (shared_cache or platformdirs.user_cache_path("rankband")) / name
    # Programs are no secret, and another user may have to run them.
    umask = os.umask(0o022)
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not ((prefix / "installed").exists() and (prefix / program).exists()):
                shutil.rmtree(prefix, ignore_errors=True)
                await install(prefix)
                (prefix / "installed").touch()
    except Exception as error:
        raise FailedPrecondition(f"could not install {name} ({error}); {advice}") from error
    finally:
        os.umask(umask)
    return prefix / program


def _major_version(program: Path) -> int:
    output = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    found = re.search(r"(?:v=|\) )(\d+)", output)
    return int(found[1]) if found else 0
