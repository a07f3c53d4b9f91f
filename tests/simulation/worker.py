"""A worker process: the SDK's state machine on a simulated clock and network, with handlers that only take time."""

import math
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from msgspec import Raw
from msgspec.structs import replace

from orbit.actors.node.refusals import as_refusal
from orbit.actors.runtime.scheduler import SECOND
from orbit.net.http import Request, encode
from orbit.net.transport.worker_socket import authorize
from orbit_sdk.wire import worker as wire
from orbit_sdk.worker.protocol.events import ConnectionLost, HangUp, Start, Stop
from orbit_sdk.worker.protocol.machine import WorkerProtocol
from tests.simulation import handlers
from tests.simulation.connection import Connection
from tests.simulation.drives import OFFERS, Driver
from tests.simulation.nodes import headers
from tests.simulation.world import Process


@dataclass
class Attempt:
    grant: wire.Grant
    started_at: float
    cancelled: bool = False
    progress_json: bytes | None = None
    progress_is_unsent: bool = False
    waits: tuple = ()
    plan: handlers.Plan | None = None
    notes_made: int = 0
    emitted: int = 0
    survived_freeze: bool = False  # It was still running when its process woke with no lease.


class Worker:
    """With `last_reports`, it is the supervisor, delivering those of a process that has exited."""

    def __init__(self, world, cluster, tenant, last_reports=None):
        self.world, self.cluster, self.tenant = world, cluster, tenant
        worker_id, self.capacity = world.entropy(16).hex(), world.random.choice([1, 2, 4, 16])
        self.process = Process(world, f"worker-{worker_id[:4]}")
        self._driver = world.closers.enter_context(closing(Driver(self)))
        hello = wire.Hello(worker_id, 0, self.process.name, self.capacity, handlers.QUEUES, handlers.OFFERS)
        if world.has_code:
            hello = replace(hello, handlers=hello.handlers + OFFERS, workflows=(tenant.program,))
        hello = replace(hello, features=tuple(wire.FEATURES))
        grace = world.leases(0, world.random.choice([0, 1, 1])) / SECOND
        self.protocol = WorkerProtocol(hello, Attempt, grace, nodes=max(1, len(cluster.living())))
        self.running, self.unacknowledged = self.protocol.outstanding.running, self.protocol.outstanding.unacknowledged
        self.connection = None
        self._takes_work = last_reports is None
        self._tries = world.random.randrange(6)
        self._wake_at = math.inf
        self._reported = []
        if last_reports is not None:
            self.protocol.deliver_only(last_reports)
        self._later(0, self._connect)

    def counted_grants(self):
        """What runs now, as far as limits go. Nothing can stop the handlers of a frozen process in time."""
        if self.process.frozen and self._now() >= self.protocol.lease.stop_at:
            return []
        return [each.grant for each in self.running.values() if each.plan and not each.survived_freeze]

    def thaw(self):
        if self._now() >= self.protocol.lease.stop_at:
            for attempt in self.running.values():
                attempt.survived_freeze = True
        self.process.thaw()

    def kill(self):
        """The supervisor starts another."""
        self.process.alive = False
        self.running.clear()
        self._driver.close()
        if self.connection is not None and self.world.chance(0.5):
            self.connection.hang_up()
        if self._takes_work:
            self.world.scheduler.call_later(self.world.leases(0, self.world.random.choice([0.02, 1])), self.tenant.hire)

    def drain(self):
        self._step(lambda: self.protocol.drain(self._now()))

    def repeat_reports(self):
        if self._reported and self.protocol.state == "connected":
            emitting = self.protocol.outstanding.chunks.by_token  # Their reports have not been sent once yet.
            self.connection.send(wire.Reports([each for each in self._reported[-5:] if each.token not in emitting]))

    def receive(self, connection, frame):
        """None is the end of the connection."""
        if connection is self.connection:
            self._step(self._receive, frame)

    # Driving the state machine

    def _now(self):
        return self.process.now() / SECOND

    def _later(self, delay, action, *arguments):
        self.process.call_later(delay, partial(self._step, action, *arguments))

    def _step(self, action, *arguments):
        """Everything that happens to the worker goes through here."""
        protocol, now = self.protocol, self._now()
        action(*arguments)
        self._handle(protocol.tick(now))
        while protocol.has_frames(now):
            for frame in protocol.take_frames(now):
                self.connection.send(frame)
        if protocol.is_finished(now):
            self._exit()
        elif (deadline := protocol.next_deadline(now)) < self._wake_at:
            self._wake_at = deadline
            self._later(int((deadline - now) * SECOND) + 1, self._woke, deadline)

    def _woke(self, deadline):
        if deadline == self._wake_at:
            self._wake_at = math.inf

    def _receive(self, frame):
        try:
            if frame is None:
                raise ConnectionLost
            self._handle(self.protocol.receive(frame, self._now()))
        except ConnectionLost:  # A sound worker is never `Refused`, so that counts as a crash.
            self._hang_up()
        self.tenant.witness.counts_on(self, (self.protocol.lease.ends_at - self._now()) * SECOND)

    def _handle(self, events):
        for event in events:
            match event:
                case Start(attempts):
                    for attempt in attempts:
                        self._start(attempt)
                case Stop(attempts):
                    for attempt in attempts:
                        self._later(attempt.plan.time_to_stop, self._end, interrupted(attempt.grant))
                case wire.Noted(token, _, kept) if token in self.running:
                    self._noted(self.running[token], kept)
                case HangUp():
                    self._hang_up()

    def _exit(self):
        self.world.note("worker exit, handlers running" if self.running else "worker exit", self.process.name)
        last = self.protocol.last_reports(interrupted)
        self.kill()
        if last.reports:
            self.world.note("last reports", len(last.reports))
            self.tenant.witness.workers.append(Worker(self.world, self.cluster, self.tenant, last))

    # The connection

    def _connect(self):
        self.protocol.connecting(self._now())
        self.world.spawn(self._open(self._tries))

    async def _open(self, number):
        request, living = Request("GET", wire.WORKER_PATH.encode(), headers(self.tenant.token)), self.cluster.living()
        entry = living[number % len(living)] if living else None
        host, admitted = await self.cluster.reach(request, handshake, entry)
        self._later(0, self._opened, number, host, admitted)

    def _opened(self, number, host, admitted):
        if number != self._tries:  # It has given up on this one.
            return
        if admitted is None or not host.listening:
            self._hang_up()
        else:
            self.connection = Connection(self, host, admitted, self.protocol.say_hello(self._now()))

    def _hang_up(self):
        if self.connection is not None:
            self.connection.hang_up()
        self.connection, self._tries = None, self._tries + 1
        self._later(int(self.protocol.disconnected(self._now(), self.world.random.random()) * SECOND), self._connect)

    # Handlers

    def _start(self, attempt):
        attempt.plan = handlers.plan(self.world, attempt.grant)
        self.tenant.witness.started(self, attempt.grant)
        self._emit(attempt)
        self._go_on(attempt)

    def _emit(self, attempt):
        """A handler that makes notes also emits a rising number as it begins, and another as it ends."""
        if attempt.plan.notes:
            grant, value = attempt.grant, Raw(encode(attempt.emitted))
            self.protocol.outstanding.chunks.add(wire.Emitted(grant.task_id, grant.token, attempt.emitted, [value]))
            attempt.emitted = self.tenant.witness.emitted[grant.token] = attempt.emitted + 1

    def _go_on(self, attempt):
        """A handler makes its notes one after another, each when the last is answered, and then does its work."""
        grant, plan = attempt.grant, attempt.plan
        if attempt.notes_made == plan.notes:
            self._later(plan.duration, self._driver.finish, attempt, partial(self._step, self._end))
            return
        attempt.notes_made += 1
        attempt.progress_json, attempt.progress_is_unsent = encode(attempt.notes_made), True
        value = Raw(handlers.note_value(grant.token, attempt.notes_made))
        self.protocol.outstanding.add_note(wire.Note(grant.task_id, grant.token, attempt.notes_made, value))
        if self.world.stormy and self.world.chance(0.02):  # Chance alone would seldom stop it while a note waits.
            self._later(0, self.drain)

    def _noted(self, attempt, kept):
        self.world.note("note kept" if kept else "note failed", attempt.grant.task_id)
        if kept:
            self.tenant.witness.noted(attempt.grant, handlers.note_value(attempt.grant.token, attempt.notes_made))
            self._go_on(attempt)
        else:
            self._end(interrupted(attempt.grant))

    def _end(self, report):
        if attempt := self.running.get(report.token):
            self._emit(attempt)
            self.tenant.witness.ended(attempt.grant, report)
            self.protocol.outstanding.finish([report])
            self._reported.append(report)


def interrupted(grant):
    return wire.Report(grant.task_id, grant.token, "INTERRUPTED")


async def handshake(api, request, avoid):
    try:
        return await authorize(api, request, avoid)
    except Exception as error:
        as_refusal(error, "")  # Logs what is unexpected.
        return None
