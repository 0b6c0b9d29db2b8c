"""Installs the programs that the checks and tests need, each outside the others' way."""

import asyncio
import sys
from pathlib import Path

from rankband_cli.embedded.programs import install_from_conda_forge


async def main(folder: Path) -> None:
    await install_from_conda_forge(["buf 1.66.*", "grpcurl", "seaweedfs 4.*"], folder)
    # The oldest server that Rankband supports; the tests run on it as well.
    await install_from_conda_forge(["redis-server 7.0.*"], folder / "oldest-redis")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]).resolve()))
