"""A worker that a test steers by hand. It speaks the real frames to the real session actor."""

import json
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from orbit.actors.node.refusals import as_refusal
from orbit.actors.runtime.actor import Ref, ask, tell
from orbit.actors.runtime.promise import spawn
from orbit.actors.runtime.scheduler import SECOND, Timer
from orbit.actors.workers.messages import Attach, Connect, Detach, ReceiveFrame
from orbit.net.api.routing import decoded
from orbit.net.http import Forward, Request, encode
from orbit.net.transport.worker_socket import authorize, frame_decoder
from orbit_sdk.wire import worker as wire
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.worker import Ending, Grant, HandlerOffer, Hello, NodeFrame, Refusal, Report, WorkerFrame

if TYPE_CHECKING:
    from orbit.testing.engine import Engine

REDIAL_AFTER = SECOND


class Attempt:
    """One grant. `cancelled` says that the node asked for it to stop, which the test must then report."""

    def __init__(self, worker: "ScriptedWorker", grant: Grant) -> None:
        self.worker, self.grant = worker, grant
        self.task_id, self.handler = grant.task_id, grant.handler
        self.cancelled = self.acknowledged = False
        self.reported: Report | None = None
        self._notes = 0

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
        self.reported = report
        self.worker.send(wire.Reports([report]))
        self.worker.engine.run_until_idle()

    def note(self, value: object) -> bool:
        """Tells whether the node kept it."""
        self._notes += 1
        return self.deliver_note(wire.Note(self.task_id, self.grant.token, self._notes, Raw(encode(value))))

    def deliver_note(self, note: wire.Note) -> bool:
        before = len(self.worker.frames)
        self.worker.send(note)
        self.worker.engine.run_until_idle()
        return wire.Noted(note.token, note.sequence, True) in self.worker.frames[before:]

    def progress(self, value: object) -> None:
        self.worker.renew(wire.Progress(self.grant.token, Raw(encode(value))))
        self.worker.engine.run_until_idle()


class Line:
    """One connection: the `Socket` that the session actor writes to."""

    def __init__(self, engine: "Engine", arrived: Callable[["Line", NodeFrame], None]) -> None:
        self.session: Ref | None = None
        self.open = True
        self._scheduler, self._arrived = engine.scheduler, arrived

    def send(self, frame: NodeFrame) -> None:
        if self.open:  # The answer must not become part of the turn that is sending this.
            self._scheduler.call_soon(partial(self._arrived, self, frame))

    def close(self, refusal: Refusal) -> None:
        self.send(refusal)
        self.open = False

    def fail(self, error: Exception) -> None:
        refusal = as_refusal(error, "")
        self.close(Refusal(refusal.code, refusal.message))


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
        self.handlers, self.queues = list(handlers), list(queues)  # A change takes effect on `reconnect`.
        self.attempts: list[Attempt] = []
        self.frames: list[NodeFrame] = []
        self.refusal: Refusal | None = None
        self._capacity, self._name, self._token = capacity, name, token
        self._held: dict[str, Attempt] = {}
        self._taken = 0
        self.receipt: str | None = None
        self._line: Line | None = None
        self._unread: deque[NodeFrame] = deque()
        self._numbers = count(1)
        self._timer: Timer | None = None
        self._frozen = self._draining = self._wants_line = False

    @property
    def connected(self) -> bool:
        return self._line is not None and self._line.open and self._line.session is not None

    @property
    def running(self) -> list[Attempt]:
        """The attempts that are not reported yet, oldest first."""
        return [attempt for attempt in self._held.values() if attempt.reported is None]

    def start_next(self) -> Attempt:
        """The oldest attempt that this has not given yet."""
        self.engine.run_until_idle()
        if self._taken == len(self.attempts):
            raise AssertionError(f"{self._name} has been granted nothing new")
        self._taken += 1
        return self.attempts[self._taken - 1]

    def freeze(self) -> None:
        """Reads, sends and renews nothing until `thaw`, while its connection stays open."""
        self._frozen = True
        self.engine.expect_lease_to_end()

    def thaw(self) -> None:
        self._frozen = False
        self._read()
        self._resend()
        self._keep_alive()
        self.engine.run_until_idle()

    def disconnect(self) -> None:
        """Keeps what it holds, and stays away until `reconnect`. Frames that it has not read are lost."""
        self._wants_line = False
        self._hang_up()
        self.engine.run_until_idle()

    def reconnect(self) -> None:
        self._hang_up(lease_may_end=False)
        self._wants_line, self._frozen = True, False
        self.dial()
        self.engine.run_until_idle()

    def lose(self) -> None:
        """The process dies. The node finds out what became of its attempts only when the lease ends."""
        self._held.clear()
        self.disconnect()

    def leave(self) -> None:
        """Exits for good."""
        self._wants_line = False
        self._hang_up(lease_may_end=bool(self._held or self._unread))
        self.engine.workers.remove(self)
        self.engine.run_until_idle()

    def drain(self) -> None:
        self._draining = True
        self.send(wire.Drain())
        self.engine.run_until_idle()

    def send(self, frame: WorkerFrame) -> None:
        """Dropped while the worker is frozen or not connected."""
        line = self._line
        if line is not None and line.open and line.session is not None and not self._frozen:
            ask(line.session, ReceiveFrame(line, decoded(frame_decoder, encode(frame)))).on_error(line.fail)

    def renew(self, *progress: wire.Progress) -> None:
        self.send(wire.Renew(next(self._numbers), progress))

    def dial(self) -> None:
        """Connects, unless it is connected, frozen or meant to stay away."""
        if self._wants_line and not self._frozen and self._line is None:
            line = self._line = Line(self.engine, self._arrived)
            spawn(self.engine.scheduler, self._connect(line)).on_error(line.fail)

    async def _connect(self, line: Line) -> None:
        request = Request("GET", wire.WORKER_PATH.encode(), self.engine.headers(self._token))
        admitted = await authorize(self.engine.node.api, request)
        if isinstance(admitted, Forward):
            raise ConnectionError(f"the node at {admitted.address} owns the namespace")
        token, context = admitted
        offer = (self._name, self._capacity, tuple(self.queues), tuple(self.handlers))
        hello = Hello(self.id, next(self._numbers), *offer, tuple(self._held), self._draining, self.receipt)
        line.session = await ask(context.refs["workers"], Connect(Attach(hello, line, token)))
        if line is not self._line:
            tell(line.session, Detach(line))
            return
        self.refusal = None
        self._read()
        self._resend()
        self._keep_alive_in(self.engine.lease // 6)

    def _hang_up(self, lease_may_end: bool = True) -> None:
        line, self._line = self._line, None
        self._unread.clear()
        if line is not None:
            line.open = False
            if line.session is not None:
                tell(line.session, Detach(line))
                if lease_may_end:
                    self.engine.expect_lease_to_end()

    def _resend(self) -> None:
        if reports := [attempt.reported for attempt in self._held.values() if attempt.reported is not None]:
            self.send(wire.Reports(reports))

    def _keep_alive(self) -> None:
        self.dial()
        if self.connected:
            self.renew()
            self._keep_alive_in(self.engine.lease // 6)

    def _keep_alive_in(self, delay: int) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self.engine.scheduler.call_later(delay, self._keep_alive)
        self._timer.routine = True

    def _arrived(self, line: Line, frame: NodeFrame) -> None:
        if line is self._line:
            self._unread.append(frame)
            if line.session is not None or not line.open:
                self._read()

    def _read(self) -> None:
        while self._unread and not self._frozen:
            frame = self._unread.popleft()
            if not isinstance(frame, wire.Renewed):
                self.frames.append(frame)
            self._handle(frame)

    def _handle(self, frame: NodeFrame) -> None:
        match frame:
            case wire.Offer(offer):
                self.send(wire.Accept(offer))
            case wire.Grants(grants, receipt):
                self.receipt = receipt
                attempts = [Attempt(self, grant) for grant in grants]
                self.attempts += attempts
                self._held.update((attempt.grant.token, attempt) for attempt in attempts)
                for attempt in attempts:
                    if self.run is not None:
                        self.run(attempt)
            case wire.Cancel(tokens):
                for token in self._held.keys() & tokens:
                    self._held[token].cancelled = True
            case wire.Ack(tokens):
                for token in self._held.keys() & tokens:
                    self._held.pop(token).acknowledged = True
            case Refusal(code):
                self.refusal = frame
                self._wants_line = code in ("UNAVAILABLE", "RESOURCE_EXHAUSTED")
                self._hang_up()
                self._keep_alive_in(REDIAL_AFTER)
