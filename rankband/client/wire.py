"""What every client needs of gRPC: the calls, channels, and Rankband's errors."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from google.protobuf.message_factory import GetMessageClass

from rankband import limits
from rankband.errors import (
    RankbandError,
    ResourceExhausted,
    Unavailable,
    Unimplemented,
    UnknownLeaderboard,
    error_for,
)
from rankband.settings import check_key_text, is_loopback
from rankband.v1 import admin_pb2, leaderboard_pb2

_OPTIONS = [
    ("grpc.max_receive_message_length", 2 * limits.MESSAGE_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # A watch or a job has no deadline, and must notice a router that has gone silent.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
]
# These take as long as their boards are large.
JOBS = {
    *("Rebalance", "Rebuild", "Verify", "Rollover", "PublishRevisions", "RedeliverNotices"),
    *("TestWebhook", "DeleteWebhook"),
    *("VoidScore", "BanPlayer", "UnbanPlayer", "ErasePlayer"),
}


class NotSent(Unavailable):
    """No connection could be made, so the call has had no effect."""


class CallType(NamedTuple):
    name: str
    path: str
    encode: Any
    decode: Any


CALLS: dict[type, CallType] = {
    GetMessageClass(method.input_type): CallType(
        method.name,
        f"/{service.full_name}/{method.name}",
        GetMessageClass(method.input_type).SerializeToString,
        GetMessageClass(method.output_type).FromString,
    )
    for module in (leaderboard_pb2, admin_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def credentials_for(tls: bool, ca_file: str | Path | None) -> grpc.ChannelCredentials | None:
    """A CA file implies TLS. Without one, the public authorities are trusted."""
    if ca_file:
        return grpc.ssl_channel_credentials(Path(ca_file).read_bytes())
    return grpc.ssl_channel_credentials() if tls else None


def open_channel(grpc_module: Any, address: str, tls: grpc.ChannelCredentials | None) -> Any:
    """`grpc_module` is grpc or grpc.aio."""
    # gRPC would send even these to https_proxy, which is another machine, along with the key.
    is_local = is_loopback(address.rpartition(":")[0].strip("[]"))
    options = [*_OPTIONS, ("grpc.enable_http_proxy", int(not is_local))]
    if tls:
        return grpc_module.secure_channel(address, tls, options)
    return grpc_module.insecure_channel(address, options)


def headers_for(key: str | None) -> tuple[tuple[str, str], ...]:
    return (("authorization", f"Bearer {check_key_text('the key', key)}"),) if key else ()


def is_overload(error: RankbandError) -> bool:
    return isinstance(error, ResourceExhausted) and "larger than" not in str(error)


def translate(error: grpc.RpcError, address: str) -> RankbandError:
    code, details = error.code(), error.details() or ""
    if code is grpc.StatusCode.DEADLINE_EXCEEDED:
        return Unavailable(f"{address} did not answer in time")
    if code is grpc.StatusCode.UNAVAILABLE and "failed to connect" in details:
        if re.search("handshake|verification", details, re.I):
            why = details.rpartition("last error: ")[2]
            return NotSent(f"TLS with {address} failed; check the CA file ({why})")
        if re.search("Socket closed|reset by peer|End of TCP", details):
            return NotSent(f"{address} hung up; if it serves TLS, turn that on")
        return NotSent(f"nothing answers at {address}; is Rankband running there?")
    if code is grpc.StatusCode.CANCELLED or re.search(
        "^Socket closed|RST_STREAM|^Stream removed", details
    ):
        return Unavailable(f"the service at {address} went away during the call")
    if code is grpc.StatusCode.UNIMPLEMENTED:
        return Unimplemented(f"{address} lacks that call; is it a read-only router?")
    if code is grpc.StatusCode.NOT_FOUND and re.fullmatch("leaderboard .* does not exist", details):
        return UnknownLeaderboard(details)
    return error_for(code.name, details)
