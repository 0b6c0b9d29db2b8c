"""The nodes that a service may use."""

import re
from enum import StrEnum
from typing import NamedTuple
from urllib.parse import urlsplit

from rankband.errors import InvalidArgument, quoted


class NodeState(StrEnum):
    ACTIVE = "active"
    # Serves what it holds, and is given nothing new.
    DRAINING = "draining"
    # Remembered, so that a configuration file that still lists it does not bring it back.
    REMOVED = "removed"


class NodeEntry(NamedTuple):
    name: str
    # HOST:PORT, or the path of a Unix socket.
    address: str
    zone: str = ""
    state: NodeState = NodeState.ACTIVE
    # If so, a configuration file does not change it.
    added_by_command: bool = False


Roster = dict[str, NodeEntry]


def check_label(field: str, label: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", label):
        raise InvalidArgument(
            f"{field} {quoted(label)} must be 1 to 64 letters, digits, dots, dashes or underscores"
        )
    return label


def split_address(field: str, address: str) -> tuple[str, int]:
    """The address stays out of the message, in case it holds a password."""
    try:
        url = urlsplit(f"//{address}")
        if url.hostname and url.port and re.fullmatch(r"[\w.:\[\]-]{3,260}", address, re.ASCII):
            url.hostname.encode("idna")
            return url.hostname, url.port
    except ValueError:
        pass
    raise InvalidArgument(
        f"{field} must be one HOST:PORT, with a port up to 65535 and no scheme or password"
    )
