"""The servers that Rankband is compared with, each on loopback in a process of its own."""

import asyncio
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import grpc

from loadtest.generator.wire import Call, Target
from loadtest.players import spread_scores
from loadtest.suite.textbook import serve_textbook
from rankband.settings import HOST

EMPTY_CALL = Call("/Empty/Call", b"x" * 40)


@contextmanager
def _started(*arguments: object) -> Iterator[Target]:
    command = [sys.executable, "-m", __name__, *map(str, arguments)]
    pipe = subprocess.PIPE
    # Out of Ctrl-C's reach. It stops when its standard input closes, however this process ends.
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as server:
        assert server.stdout
        if not (port := server.stdout.readline()):
            raise ChildProcessError(
                f"the {arguments[0]} baseline ended with status {server.wait()}"
            )
        yield Target([f"{HOST}:{int(port)}"], "unchecked")


def empty_handler() -> AbstractContextManager[Target]:
    return _started("empty")


def textbook(node_program: Path, players: int, seed: int) -> AbstractContextManager[Target]:
    """It starts with the same players and scores as the saturation board."""
    return _started("textbook", node_program, players, seed)


def _announce_and_wait(port: int) -> None:
    print(port, flush=True)
    sys.stdin.read()


async def _serve_empty() -> None:
    async def echo(request: bytes, context: object) -> bytes:
        return request

    handlers: dict[str, Any] = {"Call": grpc.unary_unary_rpc_method_handler(echo)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Empty", handlers)])
    port = server.add_insecure_port(f"{HOST}:0")
    await server.start()
    await asyncio.to_thread(_announce_and_wait, port)
    await server.stop(0)


def _main(kind: str, node_program: str = "", players: str = "0", seed: str = "0") -> None:
    if kind == "empty":
        asyncio.run(_serve_empty())
        return
    with (
        tempfile.TemporaryDirectory(prefix="rankband-textbook-") as folder,
        serve_textbook(Path(folder), node_program, spread_scores(int(players), int(seed))) as port,
    ):
        _announce_and_wait(port)


if __name__ == "__main__":
    _main(*sys.argv[1:])
