"""A worker process that keeps the protocol's rules about leases, held grants and resending."""

from functools import partial
from itertools import count

from orbit.actors.node.refusals import as_refusal
from orbit.actors.runtime.scheduler import MILLISECOND, SECOND
from orbit.net.http import Request
from orbit.net.transport.worker_socket import authorize
from orbit_sdk.wire import worker as wire
from tests.simulation import handlers
from tests.simulation.line import Line
from tests.simulation.nodes import headers
from tests.simulation.world import Process


class Worker:
    """Its times are on the world's clock, which a freeze does not stop."""

    def __init__(self, world, cluster, tenant):
        self.world, self.cluster, self.tenant = world, cluster, tenant
        self.id = world.entropy(16).hex()
        self.process = Process(world, f"worker-{self.id[:4]}")
        self.capacity = world.random.choice([1, 2, 4, 16])
        self.running = {}
        self.unacknowledged = {}
        self.line = None
        self.stop_at = 0  # When handlers are cancelled, a little before the lease ends
        self._margin = min(world.lease * 15 // 100, 3 * SECOND)
        self._silent_at = self._renew_every = 0
        self._asked_at = {}
        self._reported = []
        self._numbers = count(1)
        self._draining = False
        self._receipt = None
        self._redial()

    def die(self):
        self.process.alive = False
        self.running.clear()
        if self.line is not None and self.world.chance(0.5):
            self.line.write(None)

    def drain(self):
        self._draining = True
        self.send(wire.Drain())

    def send(self, frame):
        if self.line is not None:
            self.line.write(frame)

    def repeat_reports(self):
        self._send_reports(self._reported[-5:])

    def receive(self, line, frame):
        if line is not self.line:
            return
        match frame:
            case wire.Welcome():
                self._renew_every = frame.renew_every_ms * MILLISECOND
                self._confirm(0)
                self._send_reports(list(self.unacknowledged.values()))
                self.process.call_later(self._renew_every, partial(self._renew, line))
            case wire.Renewed(sequence):
                self._confirm(sequence)
            case wire.Offer(offer) if self.world.now() < self.stop_at and not self._draining:
                self.send(wire.Accept(offer))
            case wire.Grants(grants, receipt):
                self._receipt = receipt
                for grant in grants:
                    self._start(grant)
            case wire.Cancel(tokens):
                for token in tokens:  # A handler may take its time to stop, and may finish first.
                    self.process.call_later(self.world.leases(0, 0.1), partial(self._interrupt, token))
            case wire.Ack(tokens):
                for token in tokens:
                    self.unacknowledged.pop(token, None)
            case None | wire.Refusal():
                code = frame.code if frame else "UNAVAILABLE"
                self.world.require(code == "UNAVAILABLE", "a sound worker is not turned away", frame)
                self._hang_up(line)

    def _redial(self):
        self.process.call_later(self.world.leases(0.005, 0.08), lambda: self.world.spawn(self._dial()))

    async def _dial(self):
        request = Request("GET", wire.WORKER_PATH.encode(), headers(self.tenant.token))
        host, admitted = await self.cluster.reach(request, handshake, patience=self.world.lease // 8)
        self.process.call_soon(partial(self._greet, host, admitted))

    def _greet(self, host, admitted):
        if admitted is None or not host.listening:
            self._redial()
            return
        line = self.line = Line(self, host, *admitted)
        held, name = (*self.running, *self.unacknowledged), self.process.name
        self._asked_at = {0: self.world.now()}
        offer = (self.capacity, handlers.QUEUES, handlers.OFFERS)
        self.send(wire.Hello(self.id, next(self._numbers), name, *offer, held, self._draining, self._receipt))
        self.process.call_later(self.world.lease // 8, lambda: 0 in self._asked_at and self._hang_up(line))

    def _hang_up(self, line):
        if line is self.line:
            self.send(None)
            self.line = None
            self._redial()

    def _renew(self, line):
        if self.world.now() >= self._silent_at:
            self._hang_up(line)
        if line is self.line:
            self._asked_at[sequence := next(self._numbers)] = self.world.now()
            self.send(wire.Renew(sequence))
            self.process.call_later(self._renew_every, partial(self._renew, line))

    def _confirm(self, sequence):
        self._enforce_lease()  # A new lease does not bring back what the old one lost.
        asked_at = self._asked_at.pop(sequence)
        self.stop_at = asked_at + self.world.lease - self._margin
        self._silent_at = asked_at + 2 * self._renew_every
        self.process.call_later(self.stop_at - self.world.now(), self._enforce_lease)

    def _enforce_lease(self):
        if self.world.now() >= self.stop_at:
            for token in list(self.running):
                self._interrupt(token)

    def _start(self, grant):
        if self.world.now() >= self.stop_at:
            self._report(wire.Report(grant.task_id, grant.token, "NOT_STARTED"))
            return
        self.running[grant.token] = grant
        self.tenant.witness.started(self, grant)
        duration, report = handlers.run(self.world, grant)
        self.process.call_later(duration, partial(self._end, report))

    def _interrupt(self, token):
        if grant := self.running.get(token):
            self._end(wire.Report(grant.task_id, token, "INTERRUPTED"))

    def _end(self, report):
        if grant := self.running.pop(report.token, None):
            self.tenant.witness.ended(grant, report)
            self._report(report)

    def _report(self, report):
        self.unacknowledged[report.token] = report
        self._reported.append(report)
        self._send_reports([report])

    def _send_reports(self, reports):
        if reports and 0 not in self._asked_at:  # The answer to `hello` comes first.
            self.send(wire.Reports(reports))


async def handshake(api, request, avoid):
    try:
        return await authorize(api, request, avoid)
    except Exception as error:
        as_refusal(error, "")  # Logs what is unexpected.
        return None
