"""One client connection: requests in, responses out, and a deadline on every wait for the client."""

import logging
import math
import time
from contextlib import suppress

import trio
from msgspec.structs import replace

from orbit.actors.node.refusals import UNKNOWN, Moved
from orbit.actors.runtime.promise import Promise, spawn
from orbit.domain import memory
from orbit.domain.base import Refused
from orbit.net.api.dispatch import Api
from orbit.net.events import CONTINUES
from orbit.net.http import Request, Response, error_response
from orbit.net.transport import event_stream, request_log, worker_socket
from orbit.net.transport.bridge import BROKEN, settled
from orbit.net.transport.forwarding import MOST_TRIES, Forwarder, Unreached
from orbit.net.transport.group import answer_for_group
from orbit.net.transport.intake import MAX_WORKERS, Intake
from orbit.net.transport.parser import CONTINUE, RequestParser, render_response, without_body
from orbit.net.transport.redial import Redialing
from orbit_sdk.wire.worker import WORKER_PATH

HEAD_SECONDS = 10
BODY_SECONDS = 60
IDLE_SECONDS = 75
SEND_SECONDS = 30
LINGER_SECONDS = 2
# Most waits are answered sooner than this, and are spared the cost of watching their connection.
UNWATCHED_SECONDS = 0.05
RECEIVE_BYTES = 256 << 10
SMALL_BYTES = 64 << 10
UNCOUNTED_BYTES = 4 << 10  # Every connection may hold this much.


class Connection:
    def __init__(
        self, stream: trio.abc.Stream, api: Api, forwarder: Forwarder, intake: Intake, dealt: bool = False
    ) -> None:
        """It was `dealt` if it came to the public port of a supervisor."""
        self.scope = trio.CancelScope(deadline=trio.current_time() + HEAD_SECONDS)
        self.busy = False
        self.closing = False
        self._stream, self._api, self._forwarder, self._intake = stream, api, forwarder, intake
        self._dealt, self._redialing = dealt, Redialing(forwarder.siblings if dealt else ())
        self._parser = RequestParser()
        self._received = self._charged = 0

    async def serve(self) -> None:
        try:
            with self.scope:
                while await self._read_request() and await self._answer():
                    self.scope.deadline = trio.current_time() + IDLE_SECONDS
        finally:
            self._discharge()
            self._parser.close()

    async def _read_request(self) -> bool:
        parser = self._parser
        began: float | None = None
        while not parser.requests:
            if parser.refusal is not None:
                await self._refuse(parser.refusal)
                return False
            if parser.expects_continue:
                parser.expects_continue = False
                await self._stream.send_all(CONTINUE)
            data = bytes(await self._stream.receive_some(RECEIVE_BYTES))
            if not data:
                return False
            parser.feed(data)
            self._charge(len(data))
            del data  # The parser has a copy, and the next piece may be long in coming.
            if not parser.requests:  # A slow sender gets HEAD_SECONDS for the head, and as long for each later piece.
                now = trio.current_time()
                began = began or now
                limit = min(now + HEAD_SECONDS, began + BODY_SECONDS) if parser.in_body else began + HEAD_SECONDS
                self.scope.deadline = limit
        return True

    def _charge(self, size: int) -> None:
        self._received += size
        if self._received > UNCOUNTED_BYTES:
            self._charged += size
            self._intake.used += size
            # Small requests have room of their own, so large ones cannot shut them out.
            is_large = self._received > SMALL_BYTES and not self._parser.requests
            if self._intake.used > (Intake.LIMIT if is_large else Intake.LIMIT * 5 // 4):
                self._parser.forget()
                self._parser.refusal = Refused("RESOURCE_EXHAUSTED", "too many large requests at once: retry shortly")

    def _discharge(self) -> None:
        self._intake.used -= self._charged
        self._received = self._charged = 0

    async def _answer(self) -> bool:
        request, keep_alive = self._parser.requests.popleft()
        request_id, upgraded = self._api.request_id(), None if self._parser.requests else self._parser.upgraded
        self.scope.deadline = math.inf
        if request.target.partition(b"?")[0] == WORKER_PATH.encode():
            if refusal := await self._serve_worker(request, upgraded, request_id):
                await self._refuse(refusal)
            return False
        self.busy = True
        began = time.monotonic()
        asked = replace(request, method="GET") if request.method == "HEAD" else request
        reply = await (self._respond_to_wait if _is_wait(asked) else self._respond)(asked, request_id)
        if request_log.log.isEnabledFor(logging.DEBUG):
            request_log.log_request(request, request_id, reply, time.monotonic() - began)
        keep_alive = keep_alive and upgraded is None and not self.closing
        reply = self._if_room(request, request_id, reply)
        if event_stream.is_wanted(request) and not (first := event_stream.part_of(reply)).is_error:
            del reply
            await self._send_events(request, request_id, first)
            return False
        if isinstance(reply, Response):
            reply = render_response(reply, request_id, keep_alive)
        await self._send(without_body(reply) if request.method == "HEAD" else reply)
        self.busy = False
        self._discharge()
        return keep_alive and not self.closing and not self._redialing.closes

    async def _serve_worker(self, request: Request, upgraded: bytes | None, request_id: str) -> Refused | None:
        intake = self._intake
        if intake.workers >= MAX_WORKERS:
            return Refused("RESOURCE_EXHAUSTED", f"the node is at its limit of {MAX_WORKERS} connected workers")
        intake.workers += 1
        try:
            return await worker_socket.serve(
                self._stream, request, upgraded, request_id, self._api, self._forwarder, self._redialing, intake
            )
        finally:
            intake.workers -= 1

    def _if_room(self, request: Request, request_id: str, reply: Response | bytes) -> Response | bytes:
        if self._intake.unsent > memory.REPLIES and _is_large_read(request, reply):
            crowded = Refused("RESOURCE_EXHAUSTED", "too many large replies are waiting to be read: retry shortly")
            return error_response(crowded, request_id)
        return reply

    async def _send_events(self, request: Request, request_id: str, part: event_stream.Part) -> None:
        """Asks for a part only when the last has been sent, so a slow reader holds no more than one."""
        self.busy = False  # A node that stops need not wait for it, since the reader resumes elsewhere.
        self._discharge()
        abandoned = Promise[None]()

        async def hang_up_with_client() -> None:
            with suppress(*BROKEN):
                while await self._stream.receive_some(SMALL_BYTES):
                    pass
            abandoned.set()
            self.scope.cancel()

        await self._send(event_stream.head(request_id) + part.events)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(hang_up_with_client)
            while part.next_after is not None and not self.closing:
                self.scope.deadline, abandoned = math.inf, Promise()
                asked = event_stream.request_for_next(request, part.next_after, abandoned)
                part = event_stream.part_of(self._if_room(asked, request_id, await self._respond(asked, request_id)))
                try:
                    await self._send(part.events)
                except BROKEN:
                    break
            nursery.cancel_scope.cancel()
        if isinstance(self._stream, trio.SSLStream):  # Otherwise some clients take the end for a broken connection.
            self.scope.deadline = trio.current_time() + LINGER_SECONDS
            await self._stream.unwrap()

    async def _send(self, reply: bytes) -> None:
        self.scope.deadline = trio.current_time() + SEND_SECONDS
        size = len(reply) if len(reply) > SMALL_BYTES else 0
        self._intake.unsent += size
        try:
            await self._stream.send_all(reply)
        finally:
            self._intake.unsent -= size

    async def _respond(self, request: Request, request_id: str) -> Response | bytes:
        if self._dealt and (page := await answer_for_group(self._forwarder, request, request_id)):
            return page
        self._redialing.note(request)
        avoid, unanswered = None, f"the namespace's owner did not answer, so {UNKNOWN}"
        for _ in range(MOST_TRIES):
            reply = await settled(spawn(self._api.node_state.scheduler, self._api.handle(request, request_id, avoid)))
            if isinstance(reply, Response):
                return reply
            try:
                response = await self._forwarder.exchange(reply, request)
                pipelined = self._parser.requests or self._parser.in_body
                return self._redialing.mark(response, reply.address, may_close=not pipelined)
            except Unreached as failure:
                if failure.sent:
                    return error_response(Moved(unanswered), request_id)
                avoid = reply.address
        return error_response(Refused("UNAVAILABLE", unanswered), request_id)

    async def _respond_to_wait(self, request: Request, request_id: str) -> Response | bytes:
        """Ends the wait early if the client leaves."""
        abandoned = Promise[None]()
        request = replace(request, abandoned=abandoned)
        handled = spawn(self._api.node_state.scheduler, self._api.handle(request, request_id))
        with trio.move_on_after(UNWATCHED_SECONDS):
            if isinstance(outcome := await settled(handled), Response):
                return outcome
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._watch_client, abandoned)
            outcome = await settled(handled)
            if isinstance(outcome, Response):
                reply: Response | bytes = outcome
            else:
                abandoned.when_done(self.scope.cancel)  # This hangs up on the owner, which then ends the wait there.
                reply = await self._respond(request, request_id)
            nursery.cancel_scope.cancel()
        return reply

    async def _watch_client(self, abandoned: Promise[None]) -> None:
        try:
            data = bytes(await self._stream.receive_some(SMALL_BYTES))
        except BROKEN:
            data = b""
        if data:  # The next request, sent early. To read on would be to buffer without limit.
            self._parser.feed(data)
        else:
            abandoned.set()

    async def _refuse(self, refusal: Refused) -> None:
        self._parser.forget()
        self._discharge()
        request_id = self._api.request_id()
        self.scope.deadline = trio.current_time() + LINGER_SECONDS
        await self._stream.send_all(render_response(error_response(refusal, request_id), request_id, False))
        if isinstance(self._stream, trio.abc.HalfCloseableStream):
            await self._stream.send_eof()
        # Closing with input unread would reset the connection, and the client might never see why.
        while await self._stream.receive_some(RECEIVE_BYTES):
            pass


def _is_wait(request: Request) -> bool:
    return request.target.endswith(b"/wait") or b"wait_ms=" in request.target or CONTINUES in request.headers


def _is_large_read(request: Request, reply: Response | bytes) -> bool:
    """Only a read can be refused after the event, since it changed nothing."""
    size = len(reply.body if isinstance(reply, Response) else reply)
    return size > SMALL_BYTES and (request.method == "GET" or request.target.endswith(b"/wait"))
