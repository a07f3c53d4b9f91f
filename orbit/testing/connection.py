"""The node's end of a worker's connection, in memory. The scripted worker and the simulation use it for a WebSocket."""

from collections.abc import Callable
from functools import partial

from orbit.actors.namespace.context import NamespaceHandle
from orbit.actors.node.refusals import as_refusal
from orbit.actors.runtime.actor import Ref, ask, tell
from orbit.actors.runtime.scheduler import Scheduler
from orbit.actors.workers.messages import Attach, Connect, Detach, ReceiveFrame
from orbit.domain.access import Token
from orbit.net.api.routing import decoded
from orbit.net.http import encode
from orbit.net.transport.worker_socket import frame_decoder
from orbit_sdk.wire.worker import Hello, NodeFrame, Refusal, WorkerFrame


class MemoryConnection:
    """The worker calls `attach`, `receive` and `hang_up`. To its session actor, this is the `Socket`.

    `scheduler` is the node's. `to_worker` is called within an actor's turn, so it must only arrange the delivery.
    """

    def __init__(self, scheduler: Scheduler, to_worker: Callable[["MemoryConnection", NodeFrame], None]) -> None:
        self.session: Ref | None = None
        self.is_open = True
        self._scheduler, self._to_worker = scheduler, to_worker
        self._early: list[ReceiveFrame] = []  # The welcome may be answered before the session is known here.
        self._hung_up = False

    def attach(self, token: Token, context: NamespaceHandle, hello: Hello) -> None:
        ask(context.refs["workers"], Connect(Attach(hello, self, token))).on_error(self.fail)

    def attach_to(self, session: Ref) -> None:
        self._scheduler.call_soon(partial(self._attached, session))

    def receive(self, frame: WorkerFrame) -> None:
        message = ReceiveFrame(self, decoded(frame_decoder, encode(frame)))
        if self.session is None:
            self._early.append(message)
        else:
            ask(self.session, message).on_error(self.fail)

    def hang_up(self) -> None:
        self.is_open, self._hung_up = False, True
        if self.session is not None:
            tell(self.session, Detach(self))

    def send(self, frame: NodeFrame) -> None:
        if self.is_open:
            self._to_worker(self, frame)

    def close(self, refusal: Refusal) -> None:
        self.send(refusal)
        self.is_open = False

    def fail(self, error: Exception) -> None:
        refusal = as_refusal(error, "")
        self.close(Refusal(refusal.code, refusal.message))

    def _attached(self, session: Ref) -> None:
        self.session = session
        for message in self._early:
            ask(session, message).on_error(self.fail)
        if self._hung_up:
            self.hang_up()
