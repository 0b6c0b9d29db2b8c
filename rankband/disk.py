"""Makes what has been written to a file or folder outlast a power cut."""

import os
from pathlib import Path


def sync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
