"""The actor for one worker process: its lease, its grants, and its connection while it has one.

The lease covers all of the worker's grants, and outlasts a connection. The worker counts it from when it asked for a
renewal, and this actor from when that arrived, so the worker's side ends first, and it interrupts its handlers before
the node takes their attempts for lost. Renewals are not stored. They are confirmed only while this node's own lease
holds, and a new owner gives each worker a whole lease from the last moment at which the old owner could have confirmed.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import count

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import AlarmFired
from orbit.actors.runtime.actor import Alarm, ask
from orbit.actors.runtime.messages import Message
from orbit.actors.runtime.promise import Promise
from orbit.actors.streams.messages import AppendFromAttempts
from orbit.actors.tasks.messages import (
    KeepNote,
    Lost,
    Progressed,
    Reported,
    ReportedLate,
    SetWaiters,
    StopWork,
    WantWork,
)
from orbit.actors.workers.messages import (
    Attach,
    AwaitSent,
    Declare,
    Deliver,
    DescribeWorker,
    Detach,
    Inherit,
    Interrupt,
    MakeOffer,
    ReceiveFrame,
    Revoked,
    SessionEnded,
    WarnWorker,
    WorkerStatus,
)
from orbit.domain import values
from orbit.domain.base import MILLISECOND, SECOND, Refused, earliest, grouped
from orbit.domain.tasks import transitions
from orbit.domain.tasks.deadlocks import Waiter
from orbit.domain.tasks.records import Hold, Holder, Task, handler_key
from orbit.store.tables import TASKS
from orbit_sdk.wire import worker as wire
from orbit_sdk.wire.worker import Hello, NodeFrame, Refusal, Report

LONGEST_RENEWAL_GAP = 2 * SECOND
LONGEST_OFFER = 3 * SECOND
REPORT_ACCEPTS_FOR = 100 * MILLISECOND  # The launch that follows a report may have to read its tasks first.
RESTARTING = Refusal("UNAVAILABLE", "the namespace is moving or restarting: reconnect")
EXPIRED = Refusal("UNAVAILABLE", "the lease ran out: reconnect")
UNAUTHENTICATED = Refusal("UNAUTHENTICATED", "the token was revoked or has expired: use another")


class SendOffer(Message, frozen=True):
    """From the actor itself, so that one offer stands for what every queue has in this turn."""


class SessionActor(NamespaceMember):
    def __init__(self, context: NamespaceContext, worker_id: str) -> None:
        super().__init__(context)
        self._holds: dict[str, Hold] = {}
        self._attached: Attach | None = None
        self._attached_at = 0
        self._draining = False
        self._id, self._parent = worker_id, context.refs["workers"]
        self._token_id: str | None = None  # The API token that this worker first connected with
        self._connection = 0
        self._is_taking_work = self._has_waits = False
        self._expires_at = 0
        self._stopping: set[str] = set()
        self._offers: dict[int, tuple[int, Promise[bool]]] = {}  # By number, a deadline and the worker's answer
        self._next_answer, self._unoffered = Promise[bool](), 0
        self._offer_numbers = count(1)
        self._accepted_in = self._accepted_at = -1  # The dispatcher's slice and the time of the last report
        self._alarm = Alarm(self, AlarmFired(), routine=True)

    def on_stop(self) -> None:
        self._alarm.cancel()
        if self._attached is not None:
            self._attached.socket.close(RESTARTING)

    def on_inherit(self, message: Inherit) -> None:
        """The worker gets a whole lease to come back, counted from the last moment that it could have been renewed."""
        self._holds.update((hold.id, hold) for hold in message.holds)
        self._token_id = self._token_id or message.holds[0].holder.token_id
        self._stopping.update(hold.id for hold in message.holds if hold.id in message.stopping)
        self._extend(max(hold.holder.lease_ms for hold in message.holds) * MILLISECOND + message.overlap)

    def on_attach(self, message: Attach) -> None:
        hello, lease = message.hello, self.context.lease
        # Otherwise another worker could take this one's id, and have its running tasks granted again.
        if self._token_id not in (None, message.token.id):
            raise Refused("PERMISSION_DENIED", "`worker_id` belongs to a worker with another token: make a new one")
        message.token.require_queues(*{hold.ticket.queue for hold in self._holds.values()})
        if hello.connection <= self._connection:
            raise Refused("UNAVAILABLE", "a later connection of this worker has replaced this one")
        self._drop(Refusal("UNAVAILABLE", "a later connection of this worker has replaced this one"))
        self._attached, self._attached_at, self._connection = message, self.dispatcher.now, hello.connection
        self._draining, self._token_id = hello.draining, message.token.id
        self._extend(lease)
        message.socket.attach_to(self.actor_ref)
        held = set(hello.held)
        self._give_back(
            [hold for hold in self._holds.values() if hold.id not in held and hold.holder.connection < hello.connection]
        )
        # An offer must not overtake the welcome, so this does not wait for a commit. It promises only the lease.
        if not self.context.owned():
            self._drop(RESTARTING)
            return
        message.socket.send(wire.Welcome(lease // MILLISECOND, min(lease // 6, LONGEST_RENEWAL_GAP) // MILLISECOND))
        if unwanted := [token for token in hello.held if token in self._stopping or token not in self._holds]:
            self._send(wire.Cancel(unwanted))
        if self._draining:
            self._send(wire.Drained())
        self._parent.tell(Declare(hello))
        self._ask_for_work()

    async def on_receive_frame(self, message: ReceiveFrame) -> None:
        if self._attached is None or message.socket is not self._attached.socket:
            return
        match message.frame:
            case wire.Reports(reports, accepts):
                if accepts:
                    self._accepted_in, self._accepted_at = self.dispatcher.slices, self.dispatcher.now
                if late := self._forward(reports):
                    await self._forward_late(late)
                    # A grant unknown here may be a later owner's, and the worker forgets what is acknowledged.
                    self.context.records.group_commit.prove_ownership()
                self.context.after_commit(partial(message.socket.send, wire.Ack([report.token for report in reports])))
            case wire.Note() as note:
                kept = await self._keep(note)
                self.context.after_commit(partial(message.socket.send, wire.Noted(note.token, note.sequence, kept)))
            case wire.Emit(attempts):
                await ask(self.context.refs["streams"], AppendFromAttempts(tuple(attempts)))
                self.context.records.group_commit.prove_ownership()  # What was left out may be a later owner's.
                self.context.after_commit(partial(message.socket.send, wire.Appended()))
            case wire.Accept(offer):
                if offer in self._offers:
                    self._offers.pop(offer)[1].set(True)
            case wire.Renew() as renew:
                self._renew(renew, self._attached)
            case wire.Drain():
                self._draining = True
                self._stop_work()
                self._send(wire.Drained())
            case Hello():
                raise Refused("INVALID_ARGUMENT", "`hello` is sent once, as the first frame")

    def on_detach(self, message: Detach) -> None:
        if self._attached is not None and message.socket is self._attached.socket:
            self._drop(RESTARTING)
            for queue in sorted({hold.ticket.queue for hold in self._holds.values()}):
                self.context.queues[queue].tell(Progressed((), store=True))
            if not self._holds:
                self._parent.tell(SessionEnded(self._id))

    def on_describe_worker(self, message: DescribeWorker) -> WorkerStatus | None:
        if self._attached is None:
            return None
        return WorkerStatus(self._attached.hello, len(self._holds), self._draining, self._attached_at)

    def on_revoked(self, message: Revoked) -> None:
        if self._attached is not None and self._attached.token.id == message.token_id:
            self._drop(UNAUTHENTICATED)

    async def on_make_offer(self, message: MakeOffer) -> bool:
        if not self._wants_work(message.holder):
            return False
        if message.launched_in == self._accepted_in and self.dispatcher.now < self._accepted_at + REPORT_ACCEPTS_FOR:
            return True
        if not self._unoffered:
            self.actor_ref.tell(SendOffer())
        self._unoffered += message.count
        return await self._next_answer

    def on_send_offer(self, message: SendOffer) -> None:
        if self._unoffered and self._attached is not None:
            number, timeout = next(self._offer_numbers), min(self.context.lease // 3, LONGEST_OFFER)
            self._offers[number] = (self.dispatcher.now + timeout, self._next_answer)
            self._alarm.fire_by(self.dispatcher.now + timeout)
            self._attached.socket.send(wire.Offer(number, self._unoffered))
            self._next_answer, self._unoffered = Promise(), 0

    def on_deliver(self, message: Deliver) -> None:
        self._holds.update({hold.id: hold for hold in message.holds})
        if self._wants_work(message.holds[0].holder):
            self._send(
                wire.Grants(list(message.grants), self.context.receipts.issue(message.grants[-1].fencing_number))
            )
        else:
            self._give_back(message.holds)

    async def on_await_sent(self, message: AwaitSent) -> None:
        attached = self._attached
        await self.context.committed()
        if attached is not None and attached.sent is not None:
            await attached.sent()

    def on_interrupt(self, message: Interrupt) -> None:
        if message.token in self._holds and message.token not in self._stopping:
            self._stopping.add(message.token)
            self._send(wire.Cancel([message.token]))

    def on_warn_worker(self, message: WarnWorker) -> None:
        if self._attached is not None and "warn" in self._attached.hello.features:
            self._send(wire.Warn(message.message))

    def on_alarm_fired(self, message: AlarmFired) -> None:
        now = self.dispatcher.now
        if self._expires_at <= now:
            self._drop(EXPIRED)
            for queue, tokens in grouped((hold.ticket.queue, hold.id) for hold in self._holds.values()):
                self.context.queues[queue].tell(Lost(tokens))
            self._parent.tell(SessionEnded(self._id))
            return
        if any(deadline <= now for deadline, _ in self._offers.values()):
            self._stop_work()  # It is frozen or cut off. Its next renewal asks for work again.
        self._alarm.fire_by(earliest(self._expires_at, *(deadline for deadline, _ in self._offers.values())))

    def _renew(self, renew: wire.Renew, attached: Attach) -> None:
        if not attached.token.is_valid(self.dispatcher.now):
            self._drop(UNAUTHENTICATED)
            return
        self._extend(self.context.lease)
        self._ask_for_work()
        if self.context.owned():
            attached.socket.send(wire.Renewed(renew.sequence))
        self._note_waits(renew.waits)
        held = (each for each in renew.progress if each.token in self._holds)
        for queue, batch in grouped((self._holds[each.token].ticket.queue, each) for each in held):
            self.context.queues[queue].tell(Progressed(batch))

    async def _keep(self, note: wire.Note) -> bool:
        if hold := self._holds.get(note.token):
            return await ask(self.context.queues[hold.ticket.queue], KeepNote(note))
        task = await self.context.records.get(TASKS, note.task_id) if values.is_id(note.task_id) else None
        kept = task is not None and await ask(self.context.queues[task.spec.queue], KeepNote(note, task))
        self.context.records.group_commit.prove_ownership()  # The attempt may be a later owner's.
        return kept

    def _extend(self, lease: int) -> None:
        self._expires_at = max(self._expires_at, self.dispatcher.now + lease)
        self._alarm.fire_by(self._expires_at)

    def _wants_work(self, holder: Holder) -> bool:
        return self._is_taking_work and holder.connection == self._connection

    def _ask_for_work(self) -> None:
        if self._attached is not None and not self._is_taking_work and not self._draining:
            self._is_taking_work = True
            hello = self._attached.hello
            holder = Holder(self._id, hello.name, hello.connection, self.context.lease // MILLISECOND, self._token_id)
            handler_keys = frozenset(
                handler_key(offer.name, offer.version, reconcile, arguments)
                for offer in hello.handlers
                for reconcile in {False, offer.reconciles}
                for arguments in {False, "arguments" in hello.features}
            )
            self.context.refs["permits"].tell(WantWork(holder, hello.capacity, frozenset(hello.queues), handler_keys))

    def _note_waits(self, waits: Sequence[wire.Wait]) -> None:
        if waits or self._has_waits:
            held = [(self._holds[each.token].ticket, each) for each in waits if each.token in self._holds]
            waiters = tuple(Waiter(ticket, self._id, each.id, each.is_workflow) for ticket, each in held)
            self.context.refs["permits"].tell(SetWaiters(self._id, waiters))
            self._has_waits = bool(waiters)

    def _stop_work(self) -> None:
        if self._is_taking_work:
            self._is_taking_work = False
            self.context.refs["permits"].tell(StopWork(self._id))
        for answer in (self._next_answer, *(answer for _, answer in self._offers.values())):
            answer.set(False)
        self._next_answer, self._unoffered, self._offers = Promise(), 0, {}

    def _drop(self, refusal: Refusal) -> None:
        self._stop_work()
        self._note_waits(())
        if self._attached is not None:
            self._attached.socket.close(refusal)
            self._attached = None

    def _send(self, frame: NodeFrame) -> None:
        if self._attached is not None:
            self.context.after_commit(partial(self._attached.socket.send, frame))

    def _give_back(self, holds: Iterable[Hold]) -> None:
        self._forward([Report(hold.ticket.id, hold.id, "NOT_STARTED") for hold in holds])

    def _forward(self, reports: Sequence[Report]) -> list[Report]:
        """Passes on reports about what this worker holds, and gives back the others."""
        by_queue, late = dict[str, list[Report]](), list[Report]()
        for report in reports:
            hold = self._holds.pop(report.token, None)
            (late if hold is None else by_queue.setdefault(hold.ticket.queue, [])).append(report)
        self._stopping.intersection_update(self._holds if self._stopping else ())
        for queue, batch in by_queue.items():
            self.context.queues[queue].tell(
                Reported(tuple(batch), reach=self._attached.token.queues if self._attached else ())
            )
        return late

    async def _forward_late(self, reports: list[Report]) -> None:
        reports = [report for report in reports if values.is_id(report.task_id)]
        with self.context.records.reading() as reading:
            await reading.fetch(TASKS, [report.task_id for report in reports])
            for task_id, own in grouped((report.task_id, report) for report in reports):
                task = reading.get(TASKS, task_id)
                if isinstance(task, Task) and task.state == "RECONCILING":
                    self.context.queues[task.spec.queue].tell(Reported(own, (task,)))
                elif isinstance(task, Task):
                    for report in (report for report in own if transitions.contradicts(task, report)):
                        self.context.queues[task.spec.queue].tell(ReportedLate(report))
