"""Stands before a server on loopback, so that connections to it can be slowed, cut or stalled."""

import asyncio
from collections import deque
from contextlib import contextmanager, suppress

from rankband.settings import HOST
from rankband_cli.local.servers import free_port

NETWORK_SECONDS = 0.002


class _End(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.travelling, self.held, self.is_closed = deque(), [], False
        if self is self.link.ends[0]:
            _, self.link.port = transport.get_extra_info("peername") or (None, None)
            for note in self.link.proxy.on_link:
                note([self.link])

    def data_received(self, data):
        # What a client sends before it hears anything is one request.
        is_client = self is self.link.ends[0]
        self.link.proxy.requests += is_client and not self.link.is_asking
        self.link.is_asking = is_client
        self._travel(data)

    def connection_lost(self, error):
        self._travel(None)

    def _travel(self, data):
        """The whole round trip is spent on the way there, since timers count milliseconds."""
        self.travelling.append(data)
        if self is self.link.ends[0] and (delay := self.link.proxy.delay):
            asyncio.get_running_loop().call_later(delay, self._arrive)
        else:
            self._arrive()

    def _arrive(self):
        if (data := self.travelling.popleft()) is None:
            self.is_closed = True
        else:
            self.held.append(data)
        self.link.pass_on()


class Link:
    """While it is stalled nothing gets through, not even the news that one end has closed."""

    def __init__(self, proxy):
        self.proxy, self.stalls, self.port = proxy, 0, None
        self.ends, self.is_asking = (_End(), _End()), False
        for end in self.ends:
            end.link, end.transport = self, None

    def pass_on(self):
        if self.stalls or self.proxy.stalls or not all(end.transport for end in self.ends):
            return
        for source, target in (self.ends, reversed(self.ends)):
            if source.held and not target.transport.is_closing():
                target.transport.writelines(source.held)
            source.held = []
            if source.is_closed:
                target.transport.close()
                self.proxy.links.pop(self, None)

    def cut(self):
        self.proxy.links.pop(self, None)
        for end in self.ends:
            if end.transport:
                end.transport.abort()


class Proxy:
    def __init__(self, server, delay=0):
        """`delay` is the seconds that it adds to a round trip."""
        self.server, self.port, self.delay = server, free_port(), delay
        self.address = f"{HOST}:{self.port}"
        # Each with the task that connects it.
        self.links = {}
        self.stalls, self.on_link, self.requests = 0, [], 0

    async def start(self):
        loop, port = asyncio.get_running_loop(), int(self.server.address.rpartition(":")[2])

        async def connect(link):
            with suppress(OSError):
                return await loop.create_connection(lambda: link.ends[1], HOST, port)

        def accept():
            link = Link(self)
            self.links[link] = task = loop.create_task(connect(link))
            task.add_done_callback(
                lambda _: link.pass_on() if not task.cancelled() and task.result() else link.cut()
            )
            return link.ends[0]

        self.listener = await loop.create_server(accept, HOST, self.port)
        return self

    @contextmanager
    def stalled(self, links=None):
        """Without `links`: all of them, and new ones too."""
        held = [self] if links is None else links
        for one in held:
            one.stalls += 1
        try:
            yield
        finally:
            for one in held:
                one.stalls -= 1
            for link in list(self.links):
                link.pass_on()

    @contextmanager
    def barring(self, roles):
        """Stalls the connections of some processes, and those that they open meanwhile."""
        barred = []

        def bar(links):
            ports = {port for role in roles for port in role.ports()}
            barred.extend(found := [link for link in links if link.port in ports])
            for link in found:
                link.stalls += 1

        with self.stalled(barred):
            bar(self.links)
            self.on_link.append(bar)
            yield
            self.on_link.remove(bar)

    def close(self):
        self.listener.close()
        for link in list(self.links):
            link.cut()
