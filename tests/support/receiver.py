"""A studio's end of a webhook, on loopback."""

import asyncio
from contextlib import asynccontextmanager, suppress

from standardwebhooks import Webhook, WebhookVerificationError


class Receiver:
    def __init__(self):
        self.secret, self.status, self.more_headers = "", 204, ""
        # Each request's first line and headers; and the messages that were answered with success.
        self.requests, self.taken = [], []
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    def ids(self):
        return [message["data"].get("id") for message in self.taken]

    async def answer(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {n.lower(): value for n, value in (line.split(": ", 1) for line in lines)}
            body = await reader.readexactly(int(headers["content-length"]))
            self.requests.append((first, headers))
            await self.may_answer.wait()
            try:
                message, status = Webhook(self.secret).verify(body, headers), self.status
            except WebhookVerificationError:
                status = 401
            if status < 300:
                self.taken.append(message)
            head = f"HTTP/1.1 {status} X\r\n{self.more_headers}connection: close\r\n\r\n"
            writer.write(head.encode())
        writer.close()


@asynccontextmanager
async def receiving(tls=None):
    receiver = Receiver()
    server = await asyncio.start_server(receiver.answer, "127.0.0.1", 0, ssl=tls)
    receiver.port = server.sockets[0].getsockname()[1]
    receiver.url = f"http://127.0.0.1:{receiver.port}/prizes?studio=1"
    try:
        yield receiver
    finally:
        receiver.may_answer.set()
        server.close()
