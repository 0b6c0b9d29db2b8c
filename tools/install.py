"""Installs the programs that the checks and tests need, each outside the others' way."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from rankband_cli.local import programs


def install_chromium() -> None:
    """conda-forge has no Chromium, so this takes root and Debian's packages."""
    if shutil.which("chromedriver"):
        return
    if os.geteuid() or not shutil.which("apt-get"):
        sys.exit("The tests need Chromium and chromedriver on PATH. Debian's is chromium-driver.")
    apt, env = ("apt-get", "-qq"), os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run([*apt, "update"], check=True)
    packages = "--no-install-recommends", "chromium", "chromium-driver"
    subprocess.run([*apt, "install", *packages], check=True, env=env, stdout=subprocess.DEVNULL)


async def main(folder: Path) -> None:
    tools = ["buf 1.66.*", "docker-compose 5.*", "grpcurl", "seaweedfs 4.*"]
    await programs.install_from_conda_forge(tools, folder)
    # The oldest server that Rankband supports; the tests run on it as well.
    await programs.install_from_conda_forge(["redis-server 7.0.*"], folder / "oldest-redis")
    if sys.platform == "linux":
        # For the tests that move PostgreSQL's clock.
        await programs.install_from_conda_forge(["libfaketime"], folder / "faketime")
    # Each of these installs its server if this machine has none.
    await programs.find_node_program()
    await programs.find_postgres_programs()
    await programs.find_zookeeper_command()


if __name__ == "__main__":
    install_chromium()
    asyncio.run(main(Path(sys.argv[1]).resolve()))
