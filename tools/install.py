"""Installs the programs that the checks and tests need, each outside the others' way."""

import asyncio
import sys
from pathlib import Path

from rankband_cli.local import programs

# conda-forge's Firefox expects the machine to have these libraries, even when it is headless.
_FIREFOX_LIBRARIES = ["gtk3", "alsa-lib", "dbus"]


async def main(folder: Path) -> None:
    tools = ["buf 1.66.*", "docker-compose 5.*", "grpcurl", "kubernetes-helm 4.*", "seaweedfs 4.*"]
    await programs.install_from_conda_forge(tools, folder)
    # The oldest server that Rankband supports; the tests run on it as well.
    await programs.install_from_conda_forge(["redis-server 7.0.*"], folder / "oldest-redis")
    if sys.platform == "linux":
        # For the tests that move PostgreSQL's clock.
        await programs.install_from_conda_forge(["libfaketime"], folder / "faketime")
        browser = ["firefox", "geckodriver", *_FIREFOX_LIBRARIES]
        await programs.install_from_conda_forge(browser, folder / "firefox")
    # Each of these installs its server if this machine has none.
    await programs.find_node_program()
    await programs.find_postgres_programs()
    await programs.find_zookeeper_command()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]).resolve()))
