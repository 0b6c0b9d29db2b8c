"""TLS over bytes that the caller carries.

asyncio's own keeps 256 KiB for each connection, and as much as its largest reply, for as long as
the connection lasts. It also hides a connection until its handshake is over.
"""

import ssl
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rankband.errors import InvalidArgument

# OpenSSL's buffers never shrink, so they get one record at a time.
_RECORD_BYTES = 16 << 10


class KeyPair(NamedTuple):
    certificate: Path
    key: Path

    def check(self) -> None:
        try:
            self.context("h2")
        except ssl.SSLError:
            raise InvalidArgument(
                "needs a PEM certificate and its key, without a passphrase"
            ) from None

    def context(self, protocol: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key, password="")
        context.set_alpn_protocols([protocol])
        context.options |= ssl.OP_NO_RENEGOTIATION
        return context


class TlsSession:
    """A server's side. Its methods raise ssl.SSLError if the other side misbehaves."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self.is_established = False
        self.has_ended = False

    def decrypt(self, data: bytes) -> bytes:
        incoming, read, plain = self._incoming, self._session.read, []
        for at in range(0, len(data), _RECORD_BYTES):
            incoming.write(data[at : at + _RECORD_BYTES])
            try:
                if not self.is_established:
                    self._session.do_handshake()
                    self.is_established = True
                while incoming.pending and not self.has_ended:
                    plain.append(record := read(_RECORD_BYTES))
                    self.has_ended = not record
            except ssl.SSLWantReadError:
                pass
        return b"".join(plain)

    def encrypt(self, data: bytes) -> bytes:
        records = []
        for at in range(0, len(data), _RECORD_BYTES):
            self._session.write(data[at : at + _RECORD_BYTES])
            records.append(self._outgoing.read())
        return b"".join(records)

    def own_output(self) -> bytes:
        """What TLS has to say for itself, such as its part of the handshake."""
        return self._outgoing.read()

    def end(self) -> bytes:
        with suppress(ssl.SSLError):
            self._session.unwrap()
        return self.own_output()
