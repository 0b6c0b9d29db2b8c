"""The links to the Valkey or Redis nodes."""

import asyncio
import logging
import ssl
import time
from collections.abc import Awaitable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from typing import Any

import msgpack

from rankband.index.connection import DIGESTS, SCRIPTS, NodeConnection, NodeDown, NodeError, Refusal
from rankband.model.bands import node_of
from rankband.model.roster import NodeEntry, NodeState, Roster, split_address
from rankband.tasks import Tasks

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.25
# A node that owes a reply and is silent for this many checks is passed over; and then, down.
_CHECKS_UNTIL_SLOW = 3
_CHECKS_UNTIL_DOWN = 12
# INFO and the check of writes cost a node many times what PING does, and
# every process asks every node.
_CHECKS_PER_INFO = 8
# Only a connection on which nothing else has been asked for this long.
_CHECKS_PER_PING = 4
_CONNECT_SECONDS = 3.0
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.25
_OLDEST_MAJOR_VERSION = 7
_ACTIVE_SECONDS = 2
_USUAL_COMMANDS = {"ping", "info", "evalsha"}
_INFO = "INFO", "memory", "replication"
_CHECK_WRITES = "EVALSHA", DIGESTS["check"], 0


@dataclass(frozen=True)
class Access:
    """How this process reaches nodes over TCP."""

    user: str = "default"
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None
    # Copies in this zone are read first.
    zone: str = ""
    # What its connections are called in a node's list of clients.
    client_name: str = "rankband"


class Node:
    """One connection, on which commands run in the order they were given.

    Commands given to several nodes without an await between them therefore meet the same batches
    on each, as far as this process applies them.

    A node that refuses writes is down, unless it is only *full*. That one can still be read, and
    what mends it is to drop data from it.
    """

    def __init__(self, entry: NodeEntry, access: Access) -> None:
        self.name = entry.name
        self.entry = entry
        # A node may have lost its data whenever this rises.
        self.connections_made = 0
        # Since when it has been down or full.
        self.failing_since = time.monotonic()
        # Why it is. Empty while all is well, and until the first attempt has ended.
        self.problem = ""
        # What it last said of itself.
        self.info: dict[str, str] = {}
        self._access = access
        self._connection: NodeConnection | None = None
        self._is_checking = False
        self._loop = asyncio.get_running_loop()

    @property
    def up(self) -> bool:
        return self._connection is not None

    @property
    def takes_writes(self) -> bool:
        return self.up and not self.problem

    @property
    def is_full(self) -> bool:
        return self.up and bool(self.problem)

    @property
    def responsive(self) -> bool:
        return self._connection is not None and self._connection.silent_checks < _CHECKS_UNTIL_SLOW

    @property
    def memory_limit(self) -> int:
        """0 if it has none."""
        return int(self.info.get("maxmemory", 0))

    def send(self, *command: str | int | bytes, impatient: bool = False) -> asyncio.Future[Any]:
        """The future holds the reply or a NodeError. It never raises, so it can be abandoned."""
        if self._connection and (not impatient or self.responsive):
            return self._connection.send(command, impatient)
        future = self._loop.create_future()
        future.set_result(NodeDown(self.name))
        return future

    async def read_info(self) -> None:
        self._note_info(await self.send(*_INFO, impatient=True))

    async def probe(self) -> None:
        """Raises NodeError unless the node can be used."""
        connection, _ = await self._connect()
        connection.transport.abort()

    async def active_clients(self) -> set[str]:
        """The names of the clients that keep checking on it, as every Rankband process does.

        Empty if it does not answer, or does not let this user ask.
        """
        with suppress(NodeError, TimeoutError):
            connection, _ = await self._connect()
            try:
                listed = await asyncio.wait_for(
                    connection.send(("CLIENT", "LIST")), _CONNECT_SECONDS
                )
            finally:
                connection.transport.abort()
            lines = listed.decode(errors="replace").splitlines() if type(listed) is bytes else []
            clients = (dict(one.partition("=")[::2] for one in line.split()) for line in lines)
            return {
                one["name"]
                for one in clients
                if int(one["idle"]) <= _ACTIVE_SECONDS and one["cmd"] in _USUAL_COMMANDS
            }
        return set()

    async def keep_connected(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                problem, pause = await self._use(*await self._connect()), _FIRST_PAUSE_SECONDS
            except NodeError as error:
                problem, pause = str(error), min(1.2 * pause, _LONGEST_PAUSE_SECONDS)
            self._note_problem(problem)
            await asyncio.sleep(pause)

    def _note_problem(self, problem: str) -> None:
        # A child process takes a moment to open its socket.
        if self.connections_made or not self._is_local():
            if self.problem and not problem:
                log.info("%s is up", self.name, extra={"node": self.name})
            elif problem and not (self.problem and problem.startswith(self.problem)):
                log.warning("%s", problem, extra={"node": self.name})
        self.problem = problem

    def _is_local(self) -> bool:
        return self.entry.address.startswith("/")

    async def _connect(self) -> tuple[NodeConnection, str]:
        """With the problem of a node that is full."""
        connection, factory = None, partial(NodeConnection, self.name)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                if self._is_local():
                    opening = self._loop.create_unix_connection(factory, self.entry.address)
                else:
                    host, port = split_address("address", self.entry.address)
                    opening = self._loop.create_connection(
                        factory, host, port, ssl=self._access.tls
                    )
                _, connection = await opening
                return connection, await self._greet(connection)
        except BaseException as error:
            if connection:
                connection.transport.abort()
            if isinstance(error, OSError):
                why = "no answer" if isinstance(error, TimeoutError) else error.strerror or error
                raise NodeError(self.name, f"{self.name} is down: {why}") from None
            raise

    async def _greet(self, connection: NodeConnection) -> str:
        """A stalled node accepts connections too, so it is up only once it has answered."""

        async def ask(*command: str | bytes) -> Any:
            if isinstance(reply := await connection.send(command), NodeError):
                raise reply
            return reply

        if password := self._access.password:
            if not isinstance(await connection.send(("PING",)), NodeError):
                raise NodeError(self.name, f"{self.name} is open to anyone; give it a password")
            # The refusal is not passed on, since some servers quote the command in it.
            reply = await connection.send(("AUTH", self._access.user, password))
            if isinstance(reply, NodeError):
                why = "refuses index.user and index.password"
                if connection.transport.is_closing():
                    why = "hung up; check that index.tls suits it"
                raise NodeError(self.name, f"{self.name} {why}")
        # A user who may not do this can still do all else.
        await connection.send(("CLIENT", "SETNAME", self._access.client_name))
        self._note_info(await ask("INFO"))
        if unfit := self._unfitness():
            raise NodeError(self.name, f"{self.name} {unfit}")
        for source in SCRIPTS.values():
            await ask("SCRIPT", "LOAD", source)
        return self._judge_writes(await connection.send(_CHECK_WRITES))

    async def _use(self, connection: NodeConnection, problem: str) -> str:
        """Says why, once the node has closed the connection, stopped answering or become unfit."""
        self._note_problem(problem)
        self._connection = connection
        self.connections_made += 1
        refusal: asyncio.Future[str] = self._loop.create_future()
        # A node that begins to refuse writes is thus known for it one round trip later.
        connection.on_refusal = partial(self._check_writes, connection, refusal)
        rounds = cycle(range(_CHECKS_PER_INFO))
        try:
            while not (connection.closed.done() or refusal.done() or self._unfitness()):
                endings = connection.closed, refusal
                await asyncio.wait(endings, timeout=_CHECK_SECONDS, return_when="FIRST_COMPLETED")
                connection.silent_checks += bool(connection.unanswered)
                if connection.silent_checks >= _CHECKS_UNTIL_DOWN:
                    break
                if not self.responsive:
                    connection.release("is not answering", only_impatient=True)
                connection.idle_checks += 1
                if is_thorough := next(rounds) == 0:
                    asked = connection.send(_INFO)
                    asked.add_done_callback(lambda reply: self._note_info(reply.result()))
                elif connection.idle_checks >= _CHECKS_PER_PING:
                    connection.send(("PING",))
                if is_thorough or self.problem:
                    self._check_writes(connection, refusal)
            return refusal.result() if refusal.done() else f"{self.name} is down"
        finally:
            if self.takes_writes:
                self.failing_since = time.monotonic()
            self._connection = None
            connection.transport.abort()

    def _check_writes(self, connection: NodeConnection, refusal: asyncio.Future[str]) -> None:
        def note(reply: asyncio.Future[Any]) -> None:
            self._is_checking = False
            if self._connection is connection and not isinstance(reply.result(), NodeDown):
                try:
                    problem = self._judge_writes(reply.result())
                except NodeError as error:
                    refusal.set_result(str(error))
                else:
                    if self.takes_writes:
                        self.failing_since = time.monotonic()
                    self._note_problem(problem)

        if not (self._is_checking or refusal.done()):
            self._is_checking = True
            connection.send(_CHECK_WRITES).add_done_callback(note)

    def _judge_writes(self, reply: object) -> str:
        """Gives the problem of a node that is full, and raises any other."""
        if isinstance(reply, Refusal):
            if reply.reason.startswith("OOM"):
                return (
                    f"{self.name} is full, and takes no writes; raise its maxmemory or add a node"
                )
            raise NodeError(self.name, f"{self.name} refuses writes: {reply.reason}")
        if isinstance(reply, NodeError):
            raise reply
        return ""

    def _note_info(self, reply: bytes | NodeError) -> None:
        if isinstance(reply, bytes):
            lines = reply.decode(errors="replace").splitlines()
            self.info.update(line.partition(":")[::2] for line in lines if ":" in line)

    def _unfitness(self) -> str:
        info = self.info
        if int(info.get("redis_version", "0").partition(".")[0]) < _OLDEST_MAJOR_VERSION:
            return f"is older than Redis {_OLDEST_MAJOR_VERSION}.0"
        if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
            return f"may evict players: its maxmemory-policy is {policy}, and must be noeviction"
        if info.get("cluster_enabled") == "1" or info.get("role") == "slave":
            return "must be a server of its own, not a replica or part of a Redis Cluster"
        return ""


class Nodes:
    def __init__(self, access: Access, tasks: Tasks) -> None:
        self.access = access
        self.by_name: dict[str, Node] = {}
        self._tasks = tasks
        self._links: dict[str, asyncio.Task[None]] = {}
        # Lua's cmsgpack does not know MessagePack's binary type.
        self._pack = msgpack.Packer(use_bin_type=False).pack

    def follow(self, roster: Roster) -> None:
        wanted = {name: one for name, one in roster.items() if one.state is not NodeState.REMOVED}
        for name, node in list(self.by_name.items()):
            if name not in wanted or wanted[name].address != node.entry.address:
                del self.by_name[name]
                self._links.pop(name).cancel()
        for name, entry in wanted.items():
            if name not in self.by_name:
                node = self.by_name[name] = Node(entry, self.access)
                self._links[name] = self._tasks.start(f"link to {name}", node.keep_connected())
            self.by_name[name].entry = entry

    def all_up(self) -> bool:
        return all(node.up for node in self.by_name.values())

    def all_tried(self) -> bool:
        return all(node.up or node.problem for node in self.by_name.values())

    def is_up(self, name: str) -> bool:
        return name in self.by_name and self.by_name[name].up

    def require_up(self, names: Iterable[str]) -> None:
        for name in names:
            if not self.is_up(name):
                raise NodeDown(name)

    def run(
        self, script: str, arguments: Mapping[str, Any], impatient: bool = False
    ) -> NodeReplies:
        """Queues a script for each of some replicas at once, before anything is awaited.

        The impatient wait about half a second for a silent node, and then not at all.
        """
        digest = DIGESTS[script]
        futures: dict[str, Awaitable[Any] | None] = {}
        for name, argument in arguments.items():
            packed, node = self._pack(argument), self.by_name.get(node_of(name))
            futures[name] = (
                node.send("EVALSHA", digest, 0, packed, impatient=impatient) if node else None
            )
        return NodeReplies(futures)


class NodeReplies:
    def __init__(self, futures: Mapping[str, Awaitable[Any] | None]) -> None:
        self._futures = futures

    async def each(self) -> dict[str, list[Any] | NodeError]:
        replies: dict[str, list[Any] | NodeError] = {}
        for name, future in self._futures.items():
            reply: Any = await future if future else NodeDown(name, "has been removed")
            failed = isinstance(reply, NodeError)
            replies[name] = reply if failed else msgpack.unpackb(reply, raw=True)
        return replies
