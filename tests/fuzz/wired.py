"""A node whose connections are Trio memory streams, on Trio's mock clock."""

import json
import re
from contextlib import suppress

import trio
import trio.testing

from orbit.actors.runtime.scheduler import SECOND, TrioScheduler
from orbit.net.transport.bridge import BROKEN
from orbit.net.transport.connection import Connection
from orbit.net.transport.forwarding import Forwarder
from orbit.net.transport.intake import Intake
from orbit_sdk.wire.common import HTTP_STATUS

HEAD = re.compile(rb"HTTP/1\.1 (\d{3}) [ -~]*\r\n((?:[\w-]+: [ -~]*\r\n)*)\r\n")


class MockTimeScheduler(TrioScheduler):
    def now(self):
        return round(trio.current_time() * SECOND)


class WiredNode:
    def __init__(self, nursery, node, token):
        self.nursery, self.node, self.token = nursery, node, token
        self.intake = Intake()
        self.open = 0

    @property
    def context(self):
        [ownership] = self.node.node_state.ownerships.values()
        return ownership.context

    def connect(self, make_pair=trio.testing.memory_stream_pair):
        client, server = make_pair()
        self.open += 1
        self.nursery.start_soon(self._serve, server)
        return client

    def head(self, line, *headers):
        lines = [f"{line} HTTP/1.1", "Host: orbit", f"Authorization: Bearer {self.token}", *headers, "", ""]
        return "\r\n".join(lines).encode()

    def post(self, path, body, *headers):
        content = json.dumps(body).encode()
        return self.head(f"POST {path}", f"Content-Length: {len(content)}", *headers) + content

    async def exchange(self, *pieces, pause=0.0, hang_up=True):
        """Gives each status and body, and how many seconds passed until the node closed the connection."""
        stream, began = self.connect(), trio.current_time()

        async def send():
            with suppress(*BROKEN):
                for piece in pieces:
                    await stream.send_all(piece)
                    await (trio.sleep(pause) if pause else trio.lowlevel.checkpoint())
                if hang_up:
                    await stream.send_eof()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(send)
            with trio.fail_after(300):
                received = b"".join([data async for data in stream])
            nursery.cancel_scope.cancel()
        return responses(received), trio.current_time() - began

    async def statuses(self, *pieces):
        replies, _ = await self.exchange(*pieces)
        return [status for status, _ in replies]

    async def call(self, request):
        [(status, body)], _ = await self.exchange(request)
        assert status < 300, body
        return json.loads(body)

    async def _serve(self, stream):
        with suppress(*BROKEN):
            await Connection(stream, self.node.api, Forwarder(self.node.node_state, None), self.intake).serve()
        self.open -= 1
        await stream.aclose()


def responses(received):
    """Insists that every byte belongs to a well-formed response."""
    found = []
    while received:
        head = HEAD.match(received)
        assert head, received[:200]
        status, received = int(head[1]), received[head.end() :]
        headers = dict(line.lower().split(b": ", 1) for line in head[2].splitlines())
        if status == 101:
            return [*found, (status, received)]
        length = 0 if status == 100 else int(headers[b"content-length"])
        body, received = received[:length], received[length:]
        assert len(body) == length
        if status >= 400:
            check_error(status, body, headers[b"x-request-id"].decode())
        found.append((status, body))
    return found


def check_error(status, body, request_id=None):
    error = json.loads(body)["error"]
    assert HTTP_STATUS[error["code"]] == status
    assert 0 < len(error["message"]) < 4000
    assert re.fullmatch(request_id or "[0-9a-f]{32}", error["request_id"])
