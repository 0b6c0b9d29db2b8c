"""How Rankband checks the certificates of servers that it calls."""

import ssl
from pathlib import Path


def client_context(ca_file: Path | None = None) -> ssl.SSLContext:
    """Without a file it trusts the system's authorities. It checks the chain and the name."""
    context = ssl.create_default_context(cafile=ca_file)
    # Python's default refuses an authority without a key usage, as `openssl req -x509` makes it.
    # gRPC, libpq and the servers' own tools all take one.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
