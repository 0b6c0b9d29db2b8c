"""Sends batches of events, reading the next while the server takes the last."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from rankband.client.blocking import Client
from rankband.errors import PermissionDenied
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.importing.events import EventBatch
from rankband_cli.importing.summary import Summary

_BATCHES_IN_FLIGHT = 3


def upload(
    client: Client,
    batches: Iterable[EventBatch],
    summary: Summary,
    in_order: bool,
) -> None:
    """Events without a time are ordered by arrival, so their batches must go one at a time."""
    at_once = 1 if in_order else _BATCHES_IN_FLIGHT
    in_flight: deque[tuple[Future[pb.SubmitScoresResponse], EventBatch]] = deque()

    def collect(leaving: int) -> None:
        while len(in_flight) > leaving:
            sent, batch = in_flight.popleft()
            reply = sent.result()
            summary.added += reply.accepted
            summary.duplicates += reply.duplicates
            summary.too_late += len(reply.too_late_indexes)
            for failure in reply.failures:
                summary.failed.add(batch.lines[failure.index], failure.message)
            _put_names(client, batch, reply)

    with ThreadPoolExecutor(at_once) as senders:
        try:
            for batch in batches:
                collect(leaving=at_once - 1)
                in_flight.append((senders.submit(client.call, batch.request), batch))
        finally:
            collect(leaving=0)


def may_backfill(client: Client, leaderboard: str) -> bool:
    try:
        client.call(pb.SubmitScoresRequest(leaderboard=leaderboard, backfill=True))
    except PermissionDenied:
        return False
    return True


def check_right_to_name(client: Client) -> None:
    try:
        client.call(pb.PutProfilesRequest())
    except PermissionDenied as error:
        raise PermissionDenied(f"--name writes profiles, which this key may not: {error}") from None


def _put_names(client: Client, batch: EventBatch, reply: pb.SubmitScoresResponse) -> None:
    """A player's last row wins. An event with no results failed, or its player was erased."""
    rows = zip(batch.request.events, batch.names, reply.results, strict=False)
    if names := {event.player_id: name for event, name, done in rows if name and done.results}:
        profiles = [pb.Profile(player_id=one, display_name=name) for one, name in names.items()]
        client.call(pb.PutProfilesRequest(profiles=profiles))
