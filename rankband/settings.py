"""Defaults and checks that servers and clients share. Cheap to import."""

import ipaddress
import re
import socket

from rankband.errors import InvalidArgument

HOST = "127.0.0.1"
DEFAULT_GRPC_PORT = 7420
DEFAULT_HTTP_PORT = 7421
DEFAULT_ADDRESS = f"{HOST}:{DEFAULT_GRPC_PORT}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def reachable_name(host: str) -> str:
    """What others call a server that listens on `host`."""
    return socket.gethostname() if host in ("0.0.0.0", "::") else host


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def check_key_text(source: str, key: str) -> str:
    """A key travels in a header, which cannot hold just anything."""
    if not re.fullmatch(r"[!-~]{1,2048}", key):
        raise InvalidArgument(f"{source} must be 1 to 2,048 ASCII characters, without spaces")
    return key
