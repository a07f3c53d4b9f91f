"""A worker's connection. As on TCP, frames keep their order, and are lost only with all that follow them."""

from functools import partial

from orbit.actors.node.refusals import as_refusal
from orbit.actors.runtime.actor import ask, tell
from orbit.actors.workers.messages import Attach, Connect, Detach, ReceiveFrame
from orbit_sdk.wire.worker import Hello, Refusal


class Pipe:
    def __init__(self, world, process):
        self._world, self._process = world, process
        self.clear_at = 0
        self.silent = False

    def carry(self, arrive):
        if not self.silent:
            scheduler = self._world.scheduler
            self.clear_at = max(self.clear_at, scheduler.now() + self._world.latency())
            scheduler.call_later(self.clear_at - scheduler.now(), partial(self._process.enter, arrive))


class Line:
    """To the session actor, this is the `Socket`."""

    def __init__(self, worker, host, token, context):
        self.up, self.down = Pipe(worker.world, host.process), Pipe(worker.world, worker.process)
        self._worker, self._host, self._token, self._context = worker, host, token, context
        self._session = None
        self._unread = []
        self._closed = False
        host.connections[self] = self.cut

    def write(self, frame):
        """From the worker. None hangs up."""
        self.up.carry(partial(self._arrive, frame))

    def cut(self):
        self.write(None)
        self.down.carry(partial(self._worker.receive, self, None))
        self.up.silent = self.down.silent = True

    def send(self, frame):
        if not self._closed:
            self._worker.tenant.witness.sent(frame)
            self.down.carry(partial(self._worker.receive, self, frame))

    def close(self, refusal):
        self.send(refusal)
        self._closed = True

    def _arrive(self, frame):
        if isinstance(frame, Hello):
            connected = ask(self._context.refs["workers"], Connect(Attach(frame, self, self._token)))
            connected.when_done(partial(self._host.process.call_soon, partial(self._attached, connected)))
        elif self._session is None:
            self._unread.append(frame)
        elif frame is None:
            self._closed = True
            self._host.connections.pop(self, None)
            tell(self._session, Detach(self))
        else:
            ask(self._session, ReceiveFrame(self, frame)).on_error(self._fail)

    def _attached(self, connected):
        if connected.error:
            self._fail(connected.error)
            return
        self._session = connected.get()
        for frame in self._unread:
            self._arrive(frame)

    def _fail(self, error):
        refusal = as_refusal(error, "")
        self.close(Refusal(refusal.code, refusal.message))
