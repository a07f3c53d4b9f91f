"""A worker's WebSocket. Frames go straight to and from its session. A task writes those that do not fit at once."""

from collections import deque
from contextlib import suppress
from functools import partial

import msgspec
import trio
import wsproto
from trio_websocket import ConnectionClosed, WebSocketConnection, wrap_server_stream

from orbit.actors.namespace.context import NamespaceHandle
from orbit.actors.node.refusals import as_refusal
from orbit.actors.runtime.actor import Ref, ask, tell
from orbit.actors.runtime.promise import Promise, resolved, spawn
from orbit.actors.runtime.scheduler import MILLISECOND, SECOND, Scheduler
from orbit.actors.workers.messages import Attach, Connect, Detach, ReceiveFrame
from orbit.domain import memory
from orbit.domain.access import Token
from orbit.domain.base import Refused
from orbit.net.api.dispatch import Api
from orbit.net.api.routing import decoded
from orbit.net.http import DialAgain, Forward, Request, encode
from orbit.net.transport.bridge import BROKEN, settled
from orbit.net.transport.forwarding import MOST_TRIES, Forwarder, Unreached
from orbit.net.transport.intake import Intake
from orbit.net.transport.outgoing import Outgoing
from orbit.net.transport.parser import render_request
from orbit.net.transport.redial import Redialing
from orbit_sdk.websockets import MessageStream, receive_each
from orbit_sdk.wire.worker import MAX_FRAME_BYTES, SUBPROTOCOL, Ack, Grants, Hello, NodeFrame, Refusal, WorkerFrame

HANDSHAKE_SECONDS = 10
CLOSE_SECONDS = 1
MOST_UNANSWERED = 2000
LARGE_FRAME_BYTES = 4 << 10
MOST_UNSENT = 100_000
ACKNOWLEDGE_WITHIN = 50 * MILLISECOND  # A worker only forgets a report then, so many can share a frame.

frame_decoder: "msgspec.json.Decoder[WorkerFrame]" = msgspec.json.Decoder(WorkerFrame)


async def authorize(api: Api, request: Request, avoid: str | None = None) -> tuple[Token, NamespaceHandle] | Forward:
    admitted = await api.authenticator.admit(request, avoid)
    if not isinstance(admitted, Forward):
        admitted[0].require("workers:connect")
        admitted[0].require("workers:consume")
    return admitted


async def serve(
    stream: trio.abc.Stream,
    request: Request,
    early: bytes | None,
    request_id: str,
    api: Api,
    forwarder: Forwarder,
    redialing: Redialing,
    intake: Intake,
) -> Refused | None:
    """Gives a refusal to send over HTTP if the connection never became a WebSocket."""
    avoid = None
    for _ in range(MOST_TRIES):
        try:
            admitted = await settled(spawn(api.node_state.scheduler, authorize(api, request, avoid)))
        except Exception as error:
            return as_refusal(error, request_id)
        offered = request.headers.get(b"sec-websocket-protocol", b"").replace(b" ", b"").split(b",")
        if early is None or SUBPROTOCOL.encode() not in offered:
            return Refused("INVALID_ARGUMENT", f"open a WebSocket with subprotocol {SUBPROTOCOL}")
        if not isinstance(admitted, Forward):
            head = render_request(request, {})
            try:  # trio-websocket would refuse it with no body and no request id.
                wsproto.WSConnection(wsproto.ConnectionType.SERVER).receive_data(head)
            except (wsproto.utilities.RemoteProtocolError, UnicodeError) as error:
                return Refused("INVALID_ARGUMENT", f"the WebSocket handshake is not valid: {str(error)[:200]}")
            messages = MessageStream(stream, wsproto.ConnectionType.SERVER, head + early)
            await WorkerSocket(messages, *admitted, request_id, intake, api.node_state.scheduler).run()
            return None
        try:
            where = redialing.for_worker(request, admitted.address)
            joined = await forwarder.splice(admitted, request, early, stream, unless_accepted=where is not None)
            return DialAgain(where) if where and not joined else None
        except Unreached:
            avoid = admitted.address
    return Refused("UNAVAILABLE", "the namespace's owner did not answer: reconnect")


class WorkerSocket:
    def __init__(
        self,
        stream: MessageStream,
        token: Token,
        context: NamespaceHandle,
        request_id: str,
        intake: Intake,
        scheduler: Scheduler,
    ) -> None:
        self._scheduler, self._acknowledged = scheduler, list[str]()
        self._token, self._context, self._request_id, self._intake = token, context, request_id, intake
        self._stream, self._unsent = stream, Outgoing()
        self._websocket: WebSocketConnection | None = None
        self._unanswered = deque[Promise[None]]()
        self._sent = resolved(None)  # Settled while nothing is being written, or ever will be
        self._writer = trio.lowlevel.ParkingLot()
        self._scope = trio.CancelScope()
        self._session: Promise[Ref] = Promise()
        self._closed = False

    def attach_to(self, session: Ref) -> None:
        self._session.set(session)

    def send(self, frame: NodeFrame) -> None:
        if len(self._unsent) > MOST_UNSENT:
            self._scope.cancel()
        elif type(frame) is Ack:
            if not self._acknowledged:
                self._scheduler.call_later(ACKNOWLEDGE_WITHIN, self._send_acknowledgements)
            self._acknowledged += frame.tokens
        else:
            if type(frame) is not Grants:
                self._send_acknowledgements()
            self._queue(frame)

    def _send_acknowledgements(self) -> None:
        if self._acknowledged:
            self._queue(Ack(self._acknowledged))
            self._acknowledged = []

    def _queue(self, frame: NodeFrame) -> None:
        if not self._closed:
            self._unsent.add(frame)
            if self._sent.done:
                self._sent = Promise()
                self._scheduler.call_soon(self._write_what_fits)

    def _write_what_fits(self) -> None:
        """Runs after the commit's other effects, so that their frames merge."""
        stream, is_open = self._stream, self._websocket is not None and not self._websocket.closed
        if is_open and self._unsent and not stream.is_behind:
            stream.put(encode(self._unsent.take()))
        if self._unsent or stream.is_behind or self._closed:
            self._writer.unpark()
        else:
            self._sent.set()

    def close(self, refusal: Refusal) -> None:
        if not self._closed:
            self.send(refusal)
            self._closed = True
            self._scope.deadline = trio.current_time() + CLOSE_SECONDS

    async def run(self) -> None:
        self._scope.deadline = trio.current_time() + HANDSHAKE_SECONDS
        # A malformed handshake or frame comes out of trio-websocket's tasks as one of many kinds of exception.
        with suppress(ExceptionGroup), self._scope:
            async with trio.open_nursery() as nursery:
                handshake = await wrap_server_stream(
                    nursery,
                    self._stream,
                    message_queue_size=1,
                    max_message_size=MAX_FRAME_BYTES,
                    receive_buffer_size=256 << 10,
                )
                identified = [(b"X-Request-Id", self._request_id.encode())]
                websocket = self._websocket = await handshake.accept(subprotocol=SUBPROTOCOL, extra_headers=identified)
                nursery.start_soon(self._write, websocket)
                try:
                    await self._read(websocket)
                except ConnectionClosed:
                    self._scope.cancel()
                except Exception as error:
                    self._fail(error)
        self._closed, self._unsent = True, Outgoing()
        self._sent.set()

    async def _read(self, websocket: WebSocketConnection) -> None:
        hello = decoded(frame_decoder, await websocket.get_message())
        if not isinstance(hello, Hello):
            raise Refused("INVALID_ARGUMENT", "the first frame must be `hello`")
        if not self._closed:
            self._scope.deadline = float("inf")  # From here on the session's lease bounds the connection.
        connect = Connect(Attach(hello, self, self._token, lambda: self._sent))
        ask(self._context.refs["workers"], connect).on_error(self._session.fail)
        session = await settled(self._session)
        try:
            await receive_each(websocket, partial(self._receive, session))
        finally:
            tell(session, Detach(self))

    async def _receive(self, session: Ref, data: str | bytes) -> None:
        reply, unanswered = ask(session, ReceiveFrame(self, decoded(frame_decoder, data))), self._unanswered
        reply.on_error(self._fail)
        unanswered.append(reply)
        if is_large := len(data) > LARGE_FRAME_BYTES:
            self._count(len(data))
            reply.when_done(partial(self._count, -len(data)))
        self._scheduler.hurry()
        while unanswered and (
            unanswered[0].done
            or len(unanswered) > MOST_UNANSWERED
            or (is_large and self._intake.reported > memory.REPORTS)
        ):
            await settled(unanswered.popleft())

    def _count(self, size: int) -> None:
        self._intake.reported += size

    async def _write(self, websocket: WebSocketConnection) -> None:
        with suppress(*BROKEN, trio.TooSlowError):
            while not websocket.closed and (not self._closed or self._unsent or self._stream.is_behind):
                if self._stream.is_behind:
                    # A worker that does not read is as good as lost.
                    with trio.fail_after(self._context.lease / SECOND):
                        await self._stream.catch_up()
                elif self._unsent:
                    self._write_what_fits()
                    await trio.lowlevel.checkpoint()
                else:
                    self._sent.set()
                    await self._writer.park()
            await websocket.aclose()
        self._scope.cancel()

    def _fail(self, error: Exception) -> None:
        refusal = as_refusal(error, self._request_id)
        self.close(Refusal(refusal.code, refusal.message))
