"""A PostgreSQL URL as libpq and hosting companies write it, turned into what asyncpg takes."""

import ssl
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from rankband.errors import InvalidArgument
from rankband.settings import join_address

_CONNECT_SECONDS = 3.0
# Rankband decides these itself. asyncpg would pass them to the server, which refuses them.
_OVERRIDDEN = {
    "application_name",
    "client_encoding",
    "fallback_application_name",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "pgbouncer",
    "sslcompression",
    "sslsni",
    "target_session_attrs",
    "tcp_user_timeout",
}


class Url(NamedTuple):
    # A URL for each host.
    hosts: list[str]
    connect_seconds: float


def parse_url(url: str) -> Url:
    """No message quotes the URL, which may hold a password."""
    scheme, _, rest = url.partition("://")
    # urlsplit cannot take several IPv6 hosts.
    authority = rest.partition("?")[0].partition("/")[0]
    _, _, path, query, _ = urlsplit(f"//{rest.removeprefix(authority)}")
    user, at, listed = authority.rpartition("@")
    given = parse_qsl(query)
    options = {name: value for name, value in given if name not in _OVERRIDDEN}
    seconds = _connect_seconds(options.pop("connect_timeout", "0"))
    if options.pop("gssencmode", "") == "require":
        raise InvalidArgument("cannot have gssencmode=require; use sslmode=verify-full")
    _settle_tls(options)
    hosts = listed.split(",") if listed else _hosts_among(options)
    if len(hosts) > 1:
        # While a silent host is waited for, a standby may be promoted.
        seconds = min(seconds, _CONNECT_SECONDS)
    query = urlencode(options)
    return Url([f"{scheme}://{user}{at}{host}{path}?{query}" for host in hosts], seconds)


def _connect_seconds(text: str) -> float:
    try:
        seconds = int(text)
    except ValueError:
        raise InvalidArgument("needs a whole number of seconds for connect_timeout") from None
    # To libpq these mean for ever, which would keep a silent host from being left.
    return seconds if seconds > 0 else _CONNECT_SECONDS


def _settle_tls(options: dict[str, str]) -> None:
    binding = options.pop("channel_binding", "prefer")
    if binding not in ("require", "prefer", "disable"):
        raise InvalidArgument("needs require, prefer or disable for channel_binding")
    if binding == "require":
        # asyncpg has no channel binding. A checked certificate keeps out the same impostors.
        options.setdefault("sslrootcert", "system")
        if options.get("sslmode") != "verify-ca":
            options["sslmode"] = "verify-full"
    if options.get("sslrootcert") == "system":
        # Anyone can get a certificate from a public authority, so the name must be checked.
        if options.setdefault("sslmode", "verify-full") != "verify-full":
            raise InvalidArgument("needs sslmode=verify-full to trust the system's authorities")
        if not (bundle := ssl.get_default_verify_paths().cafile):
            raise InvalidArgument("needs a file for sslrootcert, since this system has none")
        options["sslrootcert"] = bundle


def _hosts_among(options: dict[str, str]) -> list[str]:
    """As in `?host=a,b&port=5432,5433`."""
    if "," not in options.get("host", ""):
        return [""]
    hosts, ports = options.pop("host").split(","), options.pop("port", "").split(",")
    ports *= len(hosts) if len(ports) == 1 else 1
    if len(ports) != len(hosts) or not all(port.isdecimal() for port in ports if port):
        raise InvalidArgument("needs one port, or one for each host")
    return [
        join_address(quote(host, safe=":"), int(port or 5432))
        for host, port in zip(hosts, ports, strict=True)
    ]
