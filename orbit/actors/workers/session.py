"""The actor for one worker process: its lease, its grants, and its connection while it has one."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from typing import Protocol

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import (
    AlarmFired,
    Declare,
    Deliver,
    Inherit,
    Interrupt,
    KeepNote,
    Lost,
    MakeOffer,
    Progressed,
    Reported,
    ReportedLate,
    Revoked,
    StopWork,
    WantWork,
)
from orbit.actors.runtime.actor import Alarm, ask
from orbit.actors.runtime.messages import Ask, Message
from orbit.domain import values
from orbit.domain.access import Token
from orbit.domain.base import MILLISECOND, SECOND, Refused, earliest
from orbit.domain.tasks import transitions
from orbit.domain.tasks.records import Hold, Holder, Task, handler_key
from orbit.store.tables import TASKS
from orbit_sdk.wire import worker as wire
from orbit_sdk.wire.worker import Hello, NodeFrame, Refusal, Report, WorkerFrame

LONGEST_RENEWAL_GAP = 2 * SECOND
LONGEST_OFFER = 3 * SECOND
RESTARTING = Refusal("UNAVAILABLE", "the namespace is moving or restarting: reconnect")
EXPIRED = Refusal("UNAVAILABLE", "the lease ran out: reconnect")
UNAUTHENTICATED = Refusal("UNAUTHENTICATED", "the token was revoked or has expired: use another")


class Socket(Protocol):
    def send(self, frame: NodeFrame) -> None:
        """Never blocks, and does nothing once the socket is closed."""

    def close(self, refusal: Refusal) -> None: ...


class Attach(Ask[None], frozen=True):
    hello: Hello
    socket: Socket
    token: Token


class ReceiveFrame(Ask[None], frozen=True):
    socket: Socket
    frame: WorkerFrame


class Detach(Message, frozen=True):
    socket: Socket


class SendOffer(Message, frozen=True):
    pass


class SessionActor(NamespaceMember):
    def __init__(self, context: NamespaceContext, worker_id: str, ended: Callable[[str], None]) -> None:
        super().__init__(context)
        self.holds: dict[str, Hold] = {}
        self.attached: Attach | None = None
        self.attached_at = 0
        self.draining = False
        self._id, self._ended = worker_id, ended
        self._token_id: str | None = None  # The API token that this worker first connected with
        self._connection = 0
        self._is_taking_work = False
        self._expires_at = 0
        self._stopping: set[str] = set()
        self._offers: dict[int, tuple[int, list[MakeOffer]]] = {}  # By number, with a deadline
        self._unoffered: list[MakeOffer] = []
        self._offer_numbers = count(1)
        self._alarm = Alarm(self, AlarmFired(), routine=True)

    def on_stop(self) -> None:
        self._alarm.cancel()
        if self.attached is not None:
            self.attached.socket.close(RESTARTING)

    def on_inherit(self, message: Inherit) -> None:
        """The worker gets a whole lease to come back, counted from the last moment that it could have been renewed."""
        self.holds.update((hold.id, hold) for hold in message.holds)
        self._token_id = self._token_id or message.holds[0].holder.token_id
        self._stopping.update(hold.id for hold in message.holds if hold.id in message.stopping)
        self._extend(max(hold.holder.lease_ms for hold in message.holds) * MILLISECOND + self.context.overlap)

    def on_attach(self, message: Attach) -> None:
        hello, lease = message.hello, self.context.lease
        # Otherwise another worker could take this one's id, and have its running tasks granted again.
        if self._token_id not in (None, message.token.id):
            raise Refused("PERMISSION_DENIED", "`worker_id` belongs to a worker with another token: make a new one")
        message.token.require_queues(*{hold.ticket.queue for hold in self.holds.values()})
        if hello.connection <= self._connection:
            raise Refused("UNAVAILABLE", "a later connection of this worker has replaced this one")
        self._drop(Refusal("UNAVAILABLE", "a later connection of this worker has replaced this one"))
        self.attached, self.attached_at, self._connection = message, self.dispatcher.now, hello.connection
        self.draining, self._token_id = hello.draining, message.token.id
        self._extend(lease)
        held = set(hello.held)
        self._give_back(
            [hold for hold in self.holds.values() if hold.id not in held and hold.holder.connection < hello.connection]
        )
        # An offer must not overtake the welcome, so this does not wait for a commit. It promises only the lease.
        if not self.context.owned():
            self._drop(RESTARTING)
            return
        message.socket.send(wire.Welcome(lease // MILLISECOND, min(lease // 6, LONGEST_RENEWAL_GAP) // MILLISECOND))
        if unwanted := [token for token in hello.held if token in self._stopping or token not in self.holds]:
            self._send(wire.Cancel(unwanted))
        if self.draining:
            self._send(wire.Drained())
        self.context.refs["workers"].tell(Declare(hello))
        self._ask_for_work()

    async def on_receive_frame(self, message: ReceiveFrame) -> None:
        if self.attached is None or message.socket is not self.attached.socket:
            return
        match message.frame:
            case wire.Reports(reports):
                if late := self._forward(reports):
                    await self._forward_late(late)
                    # A grant unknown here may be a later owner's, and the worker forgets what is acknowledged.
                    self.context.records.group_commit.prove_ownership()
                self.context.after_commit(partial(message.socket.send, wire.Ack([report.token for report in reports])))
            case wire.Note() as note:
                kept = await self._keep(note)
                self.context.after_commit(partial(message.socket.send, wire.Noted(note.token, note.sequence, kept)))
            case wire.Accept(offer):
                for made in self._offers.pop(offer, (0, []))[1]:
                    made.accepted.set(True)
            case wire.Renew() as renew:
                self._renew(renew, self.attached)
            case wire.Drain():
                self.draining = True
                self._stop_work()
                self._send(wire.Drained())
            case Hello():
                raise Refused("INVALID_ARGUMENT", "`hello` is sent once, as the first frame")

    def on_detach(self, message: Detach) -> None:
        if self.attached is not None and message.socket is self.attached.socket:
            self._drop(RESTARTING)
            for queue in sorted({hold.ticket.queue for hold in self.holds.values()}):
                self.context.queues[queue].tell(Progressed((), store=True))
            if not self.holds:
                self._ended(self._id)

    def on_revoked(self, message: Revoked) -> None:
        if self.attached is not None and self.attached.token.id == message.token_id:
            self._drop(UNAUTHENTICATED)

    def on_make_offer(self, message: MakeOffer) -> None:
        if not self._wants_work(message.holder):
            message.accepted.set(False)
            return
        if not self._unoffered:
            self.actor_ref.tell(SendOffer())  # One offer stands for what every queue has in this turn.
        self._unoffered.append(message)

    def on_send_offer(self, message: SendOffer) -> None:
        offers, self._unoffered = self._unoffered, []
        if offers and self.attached is not None:
            number, patience = next(self._offer_numbers), min(self.context.lease // 3, LONGEST_OFFER)
            self._offers[number] = (self.dispatcher.now + patience, offers)
            self._alarm.fire_by(self.dispatcher.now + patience)
            self.attached.socket.send(wire.Offer(number, sum(offer.count for offer in offers)))

    def on_deliver(self, message: Deliver) -> None:
        self.holds.update({hold.id: hold for hold in message.holds})
        if self._wants_work(message.holds[0].holder):
            self._send(
                wire.Grants(list(message.grants), self.context.receipts.issue(message.grants[-1].fencing_number))
            )
        else:
            self._give_back(message.holds)

    def on_interrupt(self, message: Interrupt) -> None:
        if message.token in self.holds and message.token not in self._stopping:
            self._stopping.add(message.token)
            self._send(wire.Cancel([message.token]))

    def on_alarm_fired(self, message: AlarmFired) -> None:
        now = self.dispatcher.now
        if self._expires_at <= now:
            self._drop(EXPIRED)
            by_queue: dict[str, list[str]] = {}
            for hold in self.holds.values():
                by_queue.setdefault(hold.ticket.queue, []).append(hold.id)
            for queue, tokens in by_queue.items():
                self.context.queues[queue].tell(Lost(tuple(tokens)))
            self._ended(self._id)
            return
        if any(deadline <= now for deadline, _ in self._offers.values()):
            self._stop_work()  # It is frozen or cut off. Its next renewal seats it again.
        self._alarm.fire_by(earliest(self._expires_at, *(deadline for deadline, _ in self._offers.values())))

    def _renew(self, renew: wire.Renew, attached: Attach) -> None:
        if not attached.token.is_valid(self.dispatcher.now):
            self._drop(UNAUTHENTICATED)
            return
        self._extend(self.context.lease)
        self._ask_for_work()
        if self.context.owned():
            attached.socket.send(wire.Renewed(renew.sequence))
        by_queue: dict[str, list[wire.Progress]] = {}
        for progress in renew.progress:
            if hold := self.holds.get(progress.token):
                by_queue.setdefault(hold.ticket.queue, []).append(progress)
        for queue, batch in by_queue.items():
            self.context.queues[queue].tell(Progressed(tuple(batch)))

    async def _keep(self, note: wire.Note) -> bool:
        if hold := self.holds.get(note.token):
            return await ask(self.context.queues[hold.ticket.queue], KeepNote(note))
        task = await self.context.records.get(TASKS, note.task_id) if values.is_id(note.task_id) else None
        kept = task is not None and await ask(self.context.queues[task.spec.queue], KeepNote(note))
        self.context.records.group_commit.prove_ownership()  # The attempt may be a later owner's.
        return kept

    def _extend(self, lease: int) -> None:
        self._expires_at = max(self._expires_at, self.dispatcher.now + lease)
        self._alarm.fire_by(self._expires_at)

    def _wants_work(self, holder: Holder) -> bool:
        return self._is_taking_work and holder.connection == self._connection

    def _ask_for_work(self) -> None:
        if self.attached is not None and not self._is_taking_work and not self.draining:
            self._is_taking_work = True
            hello = self.attached.hello
            holder = Holder(self._id, hello.name, hello.connection, self.context.lease // MILLISECOND, self._token_id)
            handler_keys = {handler_key(offer.name, offer.version) for offer in hello.handlers}
            handler_keys |= {
                handler_key(offer.name, offer.version, True) for offer in hello.handlers if offer.reconciles
            }
            self.context.refs["permits"].tell(
                WantWork(holder, hello.capacity, frozenset(hello.queues), frozenset(handler_keys))
            )

    def _stop_work(self) -> None:
        if self._is_taking_work:
            self._is_taking_work = False
            self.context.refs["permits"].tell(StopWork(self._id))
        for made in [*self._unoffered, *(made for _, offers in self._offers.values() for made in offers)]:
            made.accepted.set(False)
        self._unoffered, self._offers = [], {}

    def _drop(self, refusal: Refusal) -> None:
        self._stop_work()
        if self.attached is not None:
            self.attached.socket.close(refusal)
            self.attached = None

    def _send(self, frame: NodeFrame) -> None:
        if self.attached is not None:
            self.context.after_commit(partial(self.attached.socket.send, frame))

    def _give_back(self, holds: Iterable[Hold]) -> None:
        self._forward([Report(hold.ticket.id, hold.id, "NOT_STARTED") for hold in holds])

    def _forward(self, reports: Sequence[Report]) -> list[Report]:
        """Passes on reports about what this worker holds, and gives back the others."""
        by_queue, late = dict[str, list[Report]](), list[Report]()
        for report in reports:
            hold = self.holds.pop(report.token, None)
            (late if hold is None else by_queue.setdefault(hold.ticket.queue, [])).append(report)
        self._stopping.intersection_update(self.holds if self._stopping else ())
        for queue, batch in by_queue.items():
            self.context.queues[queue].tell(Reported(tuple(batch)))
        return late

    async def _forward_late(self, reports: list[Report]) -> None:
        reports = [report for report in reports if values.is_id(report.task_id)]
        with self.context.records.reading() as reading:
            await reading.fetch(TASKS, [report.task_id for report in reports])
            for report in reports:
                task = reading.get(TASKS, report.task_id)
                if isinstance(task, Task) and task.state == "RECONCILING":
                    self.context.queues[task.spec.queue].tell(Reported((report,)))
                elif isinstance(task, Task) and transitions.contradicts(task, report):
                    self.context.queues[task.spec.queue].tell(ReportedLate(report))
