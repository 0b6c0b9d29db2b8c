"""throwaway. `rankband.testing` is its client for Python."""

import asyncio
import json
import logging
import signal
import threading
from datetime import UTC

import click

from rankband.clock import system_clock, to_datetime
from rankband.errors import InvalidArgument, RankbandError, quoted
from rankband.settings import HOST
from rankband_cli.embedded.throwaway import Throwaway, run_throwaway
from rankband_cli.running import run_until_signalled
from rankband_cli.values import in_zone, parse_time

_YEARS = range(1971, 9000)


@click.command()
@click.option("--start", metavar="TIME", help="What its clock says at first. Default: now.")
def throwaway(start: str | None) -> None:
    """Run an empty service for tests, until standard input ends.

    It prints its addresses and key as a line of JSON. Each line of input is a time to move its
    clock to, and is answered once all that is due by then has been done.
    """
    moment = system_clock() if start is None else _moment(start)
    run_until_signalled(run_throwaway(moment), _follow_input, logging.WARNING)


async def _follow_input(throwaway: Throwaway) -> None:
    def answer(**fields: str) -> None:
        click.echo(json.dumps({"now": to_datetime(throwaway.clock.now).isoformat(), **fields}))

    service, lines = throwaway.service, _input_lines()
    try:
        answer(
            address=f"{HOST}:{service.grpc_port}",
            url=f"http://{HOST}:{service.http_port}",
            key=service.admin_key,
        )
        while line := await lines.get():
            try:
                await throwaway.move_to(_moment(line.decode(errors="replace").strip()))
                answer()
            except RankbandError as error:
                answer(error=str(error), status=error.status)
    finally:
        signal.raise_signal(signal.SIGTERM)


def _input_lines() -> asyncio.Queue[bytes]:
    """The last is empty. By a thread, since an event loop cannot wait for a plain file."""
    lines, loop = asyncio.Queue[bytes](), asyncio.get_running_loop()

    def read() -> None:
        # Unbuffered, or this thread would hold a lock that the interpreter needs to exit.
        with open(0, "rb", buffering=0, closefd=False) as source:
            for line in source:
                loop.call_soon_threadsafe(lines.put_nowait, line)
        if not loop.is_closed():
            loop.call_soon_threadsafe(lines.put_nowait, b"")

    threading.Thread(target=read, name="input", daemon=True).start()
    return lines


def _moment(text: str) -> int:
    if (moment := parse_time(text)).year not in _YEARS:
        raise InvalidArgument(f"{quoted(text)} is not in the years {_YEARS[0]} to {_YEARS[-1]}")
    return in_zone(moment, UTC)
