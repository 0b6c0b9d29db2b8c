"""Calls a webhook's receiver, and no other address. This is slow to import."""

import asyncio
import socket
import ssl
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from http import HTTPStatus
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx
import standardwebhooks

from rankband import limits
from rankband.errors import InvalidArgument, quoted
from rankband.model.notices import Message, Webhook
from rankband.model.rules import check_at_most
from rankband.tls import client_context

# Where clouds give out a machine's credentials, besides their link-local addresses.
_METADATA_ADDRESSES = set(map(ip_address, ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200")))
_NAT64 = ip_network("64:ff9b::/96")
# So that an address that is silent leaves time for the host's next one.
_CONNECTING_SECONDS = 5


def is_allowed(address: IPv4Address | IPv6Address) -> bool:
    """Loopback and private addresses are, since that is where a studio's own services run."""
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = (
            address.ipv4_mapped or address.sixtofour or translated or IPv6Address(int(address))
        )
    is_special = address.is_link_local or address.is_multicast or address.is_unspecified
    return not (is_special or address in _METADATA_ADDRESSES)


def check_url(text: str) -> None:
    """A host's name is looked up, and judged, at each delivery."""
    check_at_most("bytes in url", len(text.encode()), limits.URL_BYTES)
    try:
        url = httpx.URL(text)
        is_sound = url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 2**16
    except httpx.InvalidURL, ValueError:
        is_sound = False
    if not is_sound:
        raise InvalidArgument(f"url {quoted(text)} is not like https://example.com/prizes")
    if url.userinfo:
        raise InvalidArgument("url must not hold a password; the receiver can check the signature")
    with suppress(ValueError):
        if not is_allowed(ip_address(url.host)):
            raise InvalidArgument(f"url: {_refusal(url.host)}")


async def post(webhook: Webhook, messages: Sequence[Message]) -> list[str]:
    url, loop = httpx.URL(webhook.url), asyncio.get_running_loop()
    try:
        async with asyncio.timeout(limits.DELIVERY_SECONDS):
            found = await loop.getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM)
    except OSError, ValueError:
        return [f"the host {quoted(url.host)} was not found"] * len(messages)
    addresses = list(dict.fromkeys(str(one[4][0]) for one in found))
    if refused := [one for one in addresses if not is_allowed(ip_address(one))]:
        return [_refusal(refused[0])] * len(messages)
    # A bare transport follows no redirect, takes no proxy from the environment, and logs no URL.
    async with httpx.AsyncHTTPTransport(await asyncio.to_thread(_tls)) as transport:
        return await asyncio.gather(
            *(_post(transport, webhook, addresses, message) for message in messages)
        )


async def _post(
    transport: httpx.AsyncHTTPTransport, webhook: Webhook, addresses: list[str], message: Message
) -> str:
    url, now = httpx.URL(webhook.url), datetime.now(UTC)
    signer = standardwebhooks.Webhook(webhook.secret)
    headers = {
        "host": url.netloc.decode(),
        "content-type": "application/json",
        "user-agent": "Rankband",
        "webhook-id": message.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signer.sign(message.id, now, message.body),
    }
    how = {"sni_hostname": url.raw_host.decode(), "timeout": {"connect": _CONNECTING_SECONDS}}
    try:
        async with asyncio.timeout(limits.DELIVERY_SECONDS):
            for address in addresses:
                # To the address that was judged: a second lookup could give another.
                to = url.copy_with(host=address)
                request = httpx.Request(
                    "POST", to, headers=headers, content=message.body, extensions=how
                )
                try:
                    response = await transport.handle_async_request(request)
                    break
                except httpx.ConnectError, httpx.ConnectTimeout:
                    if address == addresses[-1]:
                        raise
            await response.aclose()
    except TimeoutError, httpx.TimeoutException:
        return "it did not answer in time"
    except (httpx.ConnectError, OSError) as error:
        return f"no connection could be made: {error}"
    except httpx.TransportError:
        # The error's own text may quote what the receiver sent.
        return "it hung up, or did not answer in HTTP"
    if response.is_success:
        return ""
    is_redirect = HTTPStatus.MULTIPLE_CHOICES <= response.status_code < HTTPStatus.BAD_REQUEST
    return f"it answered {response.status_code}" + ", and no redirect is followed" * is_redirect


def _refusal(address: str) -> str:
    return f"{address} is a link-local, multicast or metadata address, which no webhook may call"


@cache
def _tls() -> ssl.SSLContext:
    """The system's authorities, or those of SSL_CERT_FILE."""
    return client_context()
