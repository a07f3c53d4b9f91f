"""A worker that a test steers by hand. It drives the SDK's state machine against the real session actor."""

import json
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Raw
from msgspec.structs import replace

from orbit.actors.runtime.promise import spawn
from orbit.actors.runtime.scheduler import SECOND, Timer
from orbit.net.http import Forward, Request, encode
from orbit.net.transport.worker_socket import authorize
from orbit.testing.connection import MemoryConnection
from orbit_sdk.wire import worker as wire
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.worker import FEATURES, Ending, Grant, HandlerOffer, Hello, NodeFrame, Refusal, Report, WorkerFrame
from orbit_sdk.worker.protocol.events import ConnectionLost, Refused, Start
from orbit_sdk.worker.protocol.machine import WorkerProtocol
from orbit_sdk.worker.protocol.outstanding import OutstandingAttempts

if TYPE_CHECKING:
    from orbit.testing.engine import Engine

RECONNECT_AFTER = SECOND
# The state machine's clock stands still, so it never gives up on a lease, a node or a handler. Virtual time can then
# leap, and whatever a test sees is the node's decision. Renewals and reconnects are timed here instead.
NOW = 0.0


class Attempt:
    """One grant. `cancelled` says that the node asked for it to stop, which the test must then report."""

    def __init__(self, worker: "ScriptedWorker", grant: Grant) -> None:
        self.worker, self.grant = worker, grant
        self.task_id, self.handler = grant.task_id, grant.handler
        self.waits: tuple[wire.Wait, ...] = ()
        self.cancelled = self.acknowledged = self.progress_is_unsent = False
        self.progress_json: bytes | None = None
        self._notes = self._chunks = 0

    def __repr__(self) -> str:
        return f"<Attempt {self.grant.generation} of {self.handler} {self.task_id}>"

    @property
    def input(self) -> Any:
        return json.loads(bytes(self.grant.input))

    def succeed(self, result: object = None) -> None:
        self.report("SUCCEEDED", result)

    def fail(self, message: str = "it cannot be done") -> None:
        """As if the handler raised `Permanent`."""
        self.report("PERMANENT", error=Failure("PERMANENT", message, "Permanent"))

    def raise_error(self, message: str = "something broke") -> None:
        """As if the handler raised an ordinary exception."""
        self.report("RAISED", error=Failure("HANDLER_ERROR", message, "RuntimeError", f"Traceback: {message}"))

    def retry(self, after_ms: int | None = None) -> None:
        self.report("RETRY", error=Failure("RETRY", "not yet", "Retry"), retry_after_ms=after_ms)

    def report(
        self, ending: Ending, result: object = None, error: Failure | None = None, retry_after_ms: int | None = None
    ) -> None:
        self.deliver(Report(self.task_id, self.grant.token, ending, Raw(encode(result)), error, retry_after_ms))

    def deliver(self, report: Report) -> None:
        """The worker resends it across reconnects until it is acknowledged."""
        outstanding = self.worker.protocol.outstanding
        if report.token in outstanding.running:
            outstanding.finish([report])
        else:  # A second report, or one from a lost worker, is sent once.
            self.worker.send(wire.Reports([report]))
        self.worker.settle()

    def note(self, value: object) -> bool:
        """Tells whether the node kept it."""
        self._notes += 1
        return self.deliver_note(wire.Note(self.task_id, self.grant.token, self._notes, Raw(encode(value))))

    def deliver_note(self, note: wire.Note) -> bool:
        before = len(self.worker.frames)
        self.worker.protocol.outstanding.add_note(note)
        self.worker.settle()
        return wire.Noted(note.token, note.sequence, True) in self.worker.frames[before:]

    def emit(self, *values: object) -> None:
        after, self._chunks = self._chunks, self._chunks + len(values)
        emitted = wire.Emitted(self.task_id, self.grant.token, after, [Raw(encode(each)) for each in values])
        self.worker.protocol.outstanding.chunks.add(emitted)
        self.worker.settle()

    def progress(self, value: object) -> None:
        self.progress_json, self.progress_is_unsent = encode(value), True
        self.worker.protocol.outstanding.collect_progress()
        self.worker.settle()


class ScriptedWorker:
    """Accepts offers, renews its lease and reconnects by itself. `attempts` and `frames` have all that it was sent."""

    def __init__(
        self,
        engine: "Engine",
        handlers: Sequence[HandlerOffer],
        capacity: int,
        queues: Sequence[str],
        name: str,
        token: str | None,
        run: Callable[[Attempt], object] | None,
    ) -> None:
        self.engine, self.run = engine, run
        self.id = engine.machine.entropy(16).hex()
        self.receipt: str | None = None  # A test may change this and `id`, which takes effect on `reconnect`.
        self.attempts: list[Attempt] = []
        self.frames: list[NodeFrame] = []
        self.refusal: Refusal | None = None
        self.protocol = WorkerProtocol(
            Hello(self.id, 0, name, capacity, tuple(queues), tuple(handlers), features=FEATURES), self.hold
        )
        self._token = token
        self._held: dict[str, Attempt] = {}
        self._taken = 0
        self._connection: MemoryConnection | None = None
        self._unread: deque[NodeFrame] = deque()
        self._timer: Timer | None = None
        self._frozen = self._wants_connection = False

    @property
    def connected(self) -> bool:
        return self._connection is not None and self._connection.is_open and self._connection.session is not None

    @property
    def running(self) -> list[Attempt]:
        """The attempts that are not reported yet, oldest first."""
        return list(self.protocol.outstanding.running.values())

    def start_next(self) -> Attempt:
        """The oldest attempt that this has not given yet."""
        self.engine.run_until_idle()
        if self._taken == len(self.attempts):
            raise AssertionError(f"{self.protocol.hello.name} has been granted nothing new")
        self._taken += 1
        return self.attempts[self._taken - 1]

    def freeze(self) -> None:
        """Reads, sends and renews nothing until `thaw`, while its connection stays open."""
        self._frozen = True
        self.engine.expect_lease_to_end()

    def thaw(self) -> None:
        self._frozen = False
        self._read()
        self._keep_alive()
        self.engine.run_until_idle()

    def disconnect(self) -> None:
        """Keeps what it holds, and stays away until `reconnect`. Frames that it has not read are lost."""
        self._wants_connection = False
        self._hang_up()
        self.engine.run_until_idle()

    def reconnect(self) -> None:
        self._hang_up(lease_may_end=False)
        self._wants_connection, self._frozen = True, False
        self.connect()
        self.engine.run_until_idle()

    def lose(self) -> None:
        """The process dies. The node finds out what became of its attempts only when the lease ends."""
        self._held.clear()
        self.protocol.outstanding = OutstandingAttempts()
        self.disconnect()

    def leave(self) -> None:
        """Exits for good."""
        self._wants_connection = False
        self._hang_up(lease_may_end=bool(self._held or self._unread))
        self.engine.workers.remove(self)
        self.engine.run_until_idle()

    def drain(self) -> None:
        self.protocol.drain(NOW)
        self.settle()

    def send(self, frame: WorkerFrame) -> None:
        """Sends a frame as it is, past the state machine. Dropped while the worker is frozen or not connected."""
        if self._connection is not None and not self._frozen:
            self._connection.receive(frame)

    def renew(self) -> None:
        if not self._frozen:
            self.protocol.renew_early()
            self._flush()

    def settle(self) -> None:
        """Sends what the state machine has ready, and lets the node deal with it."""
        self._flush()
        self.engine.run_until_idle()

    def hold(self, grant: Grant, now: float = NOW) -> Attempt:
        attempt = self._held[grant.token] = Attempt(self, grant)
        return attempt

    def connect(self) -> None:
        """Does nothing if it is connected, frozen or meant to stay away."""
        if self._wants_connection and not self._frozen and self._connection is None:
            self.protocol.connecting(NOW)
            connection = self._connection = MemoryConnection(self.engine.scheduler, self._carry)
            spawn(self.engine.scheduler, self._open(connection)).on_error(connection.fail)

    async def _open(self, connection: MemoryConnection) -> None:
        request = Request("GET", wire.WORKER_PATH.encode(), self.engine.headers(self._token))
        admitted = await authorize(self.engine.node.api, request)
        if isinstance(admitted, Forward):
            raise ConnectionError(f"the node at {admitted.address} owns the namespace")
        if connection is self._connection:
            self.protocol.hello = replace(self.protocol.hello, worker_id=self.id, receipt=self.receipt)
            connection.attach(*admitted, self.protocol.say_hello(NOW))

    def _hang_up(self, lease_may_end: bool = True) -> None:
        connection, self._connection = self._connection, None
        self._unread.clear()
        if connection is not None:
            self.protocol.disconnected(NOW, jitter=0)
            connection.hang_up()
            if lease_may_end and connection.session is not None:
                self.engine.expect_lease_to_end()

    def _flush(self) -> None:
        while not self._frozen and self.protocol.has_frames(NOW):
            for frame in self.protocol.take_frames(NOW):
                self.send(frame)

    def _keep_alive(self) -> None:
        self.connect()
        if self.connected:
            self.renew()
            self._keep_alive_in(self.engine.lease // 6)

    def _keep_alive_in(self, delay: int) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self.engine.scheduler.call_later(delay, self._keep_alive)
        self._timer.routine = True

    def _carry(self, connection: MemoryConnection, frame: NodeFrame) -> None:
        # The worker's answer must not become part of the actor's turn that is sending this.
        self.engine.scheduler.call_soon(partial(self._arrived, connection, frame))

    def _arrived(self, connection: MemoryConnection, frame: NodeFrame) -> None:
        if connection is self._connection:
            self._unread.append(frame)
            self._read()

    def _read(self) -> None:
        while self._unread and not self._frozen:
            self._handle(self._unread.popleft())

    def _handle(self, frame: NodeFrame) -> None:
        self._record(frame)
        try:
            events = self.protocol.receive(frame, NOW)
        except (ConnectionLost, Refused) as error:
            self._wants_connection = isinstance(error, ConnectionLost)
            self._hang_up()
            self._keep_alive_in(RECONNECT_AFTER)
            return
        self._flush()
        for event in events:
            if isinstance(event, Start):
                self.attempts += event.attempts
                for attempt in event.attempts:
                    if self.run is not None:
                        self.run(attempt)

    def _record(self, frame: NodeFrame) -> None:
        """Keeps what tests look at."""
        if not isinstance(frame, wire.Renewed | wire.Appended):
            self.frames.append(frame)
        match frame:
            case wire.Welcome():
                self.refusal = None
                self._keep_alive_in(self.engine.lease // 6)
            case wire.Grants():
                self.receipt = frame.receipt
            case Refusal():
                self.refusal = frame
            case wire.Ack(tokens):
                for token in self._held.keys() & tokens:
                    self._held.pop(token).acknowledged = True
                    self.protocol.outstanding.running.pop(token, None)  # It was reported with `send`.
