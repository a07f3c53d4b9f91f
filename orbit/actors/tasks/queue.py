"""The actor that owns one queue's tasks from admission to outcome."""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import AlarmFired, ListNeeds
from orbit.actors.runtime.actor import Alarm, ask
from orbit.actors.runtime.messages import Message
from orbit.actors.storage.records import Reading
from orbit.actors.tasks.input_room import InputRoom
from orbit.actors.tasks.messages import (
    Adopt,
    CancelTasks,
    ConfigureQueue,
    Controlled,
    CountWaiting,
    Decided,
    Describe,
    Diagnose,
    DismissTasks,
    Enqueue,
    Expire,
    Explain,
    GetProgress,
    KeepNote,
    Launch,
    LinkRetry,
    Lost,
    Progressed,
    ReplaceInputs,
    Reported,
    ReportedLate,
    ResolveTasks,
    Retake,
    Withdraw,
)
from orbit.actors.tasks.queue_state import QueueState
from orbit.actors.tasks.read_ahead import ReadAhead
from orbit.actors.workers.messages import Deliver, DescribeWorker, Inherit, MakeOffer
from orbit.domain import values
from orbit.domain.base import MILLISECOND, SECOND, Refused
from orbit.domain.settings import QueueSettings
from orbit.domain.tasks import controls, evidence, policies, transitions
from orbit.domain.tasks.records import FINISHED, Hold, Holder, Task, Ticket, handler_of, is_for_reconciler, ticket_of
from orbit.store.table import Corrupt
from orbit.store.tables import ATTEMPTS, BLOBS, HOLDS, OPEN_TASKS, TASKS
from orbit_sdk.wire.common import NULL as NO_PROGRESS
from orbit_sdk.wire.common import Explanation, Failure
from orbit_sdk.wire.queues import NeededHandler, QueueCounts, QueueView
from orbit_sdk.wire.worker import MAX_NOTE_BYTES, Grant

# Deadlines are found by looking at every running attempt, so looks are spaced out.
DEADLINE_GRAIN = 50 * MILLISECOND
# Progress is stored when an attempt ends or its worker goes, and at this pace meanwhile in case the node dies first.
PROGRESS_EVERY = SECOND
PROGRESS_PER_TURN = 200


class StoreProgress(Message, frozen=True):
    """From the actor's own alarm: store some of the progress that is only in memory."""


class PassOn(Message, frozen=True):
    """From the actor itself, so that one message to `permits` has all the tasks that a turn has added."""


class QueueActor(NamespaceMember):
    writes = (TASKS, ATTEMPTS, HOLDS, BLOBS, OPEN_TASKS)

    def __init__(self, context: NamespaceContext, settings: QueueSettings) -> None:
        super().__init__(context)
        self._settings = settings
        self._tasks = QueueState(self, settings.id)
        self._read_ahead = ReadAhead(context)
        self._alarm = Alarm(self, AlarmFired())
        self._permits = context.refs["permits"]
        self._passing_on = False
        self._progress_alarm, self._progress_stored_at = Alarm(self, StoreProgress()), 0

    def on_stop(self) -> None:
        self._progress_alarm.cancel()
        self._alarm.cancel()

    def on_configure_queue(self, message: ConfigureQueue) -> None:
        self._settings = message.settings

    def on_enqueue(self, message: Enqueue) -> None:
        for task, value in message.tasks:
            self._tasks.add(task, value)
        if not self._passing_on:  # Many instances may each add a task in one turn.
            self._passing_on = True
            self.actor_ref.tell(PassOn())

    def on_replace_inputs(self, message: ReplaceInputs) -> None:
        for task, value in message.tasks:
            self._tasks.replace_input(task, value)
        self._tasks.send()

    def on_pass_on(self, message: PassOn) -> None:
        self._passing_on = False
        self._tasks.send()

    def on_adopt(self, message: Adopt) -> None:
        tasks = self._tasks
        tasks.adopt_holds(message.holds)
        holds, stopping = list(message.holds), {hold.id for hold in message.holds}
        for task in message.tasks:
            tasks.enter(task, announce=False)
            tasks.count_keys(task, 1)
            if task.state == "RUNNING" and (hold := transitions.hold_of(task)).id not in tasks.holds:
                if message.from_quarantine:  # Its worker no longer holds it, which must not count as never started.
                    self._lose(task, transitions.SET_ASIDE)
                    continue
                holds.append(hold)
                if task.interrupt:
                    stopping.add(hold.id)
        self.context.backlog.adjust(self._settings.id, len(message.tasks))
        tasks.holds.update((hold.id, hold) for hold in holds)
        self._permits.tell(Retake(tuple(holds)))
        self.context.refs["workers"].tell(Inherit(tuple(holds), frozenset(stopping)))
        tasks.send()  # The caller sends `AlarmFired`, once the other actors are ready for what a deadline may set off.

    async def on_launch(self, message: Launch) -> None:
        began, holder, tickets = (self.dispatcher.now, self.dispatcher.slices), message.holder, message.tickets
        room, most = InputRoom(self.context, holder.id), len(tickets)
        while tickets:
            with self.context.records.reading() as reading:
                await self._read_ahead.fetch(reading, tickets[:most])
                count = await self._launch_some(tickets[:most], reading, holder, began, room)
            tickets, most = tickets[count:], 2 * count or most  # Otherwise each page would read all that are left.
            del reading
            await room.settle()

    async def _launch_some(
        self, tickets: Sequence[Ticket], reading: Reading, holder: Holder, began: tuple[int, int], room: InputRoom
    ) -> int:
        """Takes as many as have inputs that may be read now, and tells how many."""
        claimed_at, launched_in = began
        at_once, on_acceptance, large, size = list[Ticket](), list[Ticket](), list[str](), 0
        for ticket in tickets:
            task = reading.get(TASKS, ticket.id)
            if isinstance(task, Task) and (task.spec.policy.idempotent or task.spec.provisional):
                task = self._under_declared_policy(task, holder)
            spec = task.spec if isinstance(task, Task) else None
            (at_once if spec is None or spec.policy.idempotent else on_acceptance).append(ticket)
            if spec is not None and type(spec.input) is int:
                large.append(ticket.id)
                if (size := size + spec.input) >= room.page_bytes():
                    break
        self._tasks.send()
        if large:
            if not await room.take(size):
                return 0
            await reading.fetch(BLOBS, large)
        if at_once:
            self._authorize(at_once, reading, holder, claimed_at, True)
        if on_acceptance:
            session = self.context.sessions.get(holder.id)
            accepted = session is not None and await ask(session, MakeOffer(holder, len(on_acceptance), launched_in))
            self._authorize(on_acceptance, reading, holder, claimed_at, accepted)
        return len(at_once) + len(on_acceptance)

    def on_reported(self, message: Reported) -> None:
        tasks, now, jitter = self._tasks, self.dispatcher.now, self.context.ids.random
        for recalled in message.uncertain:
            tasks.recall(recalled)
        for report in message.reports:
            if report.progress is not NO_PROGRESS:
                tasks.take_progress(report.task_id, report.token, report.progress)
            hold = tasks.release(report.token)
            task = tasks.started.get(report.task_id if hold is None else hold.ticket.id)
            if task is None:
                # It may have been settled earlier in this turn, after the session found it RECONCILING.
                if report.ending == "SUCCEEDED" and (hold is not None or message.uncertain):
                    self.actor_ref.tell(ReportedLate(replace(report, task_id=hold.ticket.id) if hold else report))
                continue
            if hold is None or not is_for_reconciler(hold.ticket):
                if report.turn and hold is not None:
                    tasks.turn, tasks.reach = bytes(report.turn), message.reach
                tasks.apply(transitions.report, task, report, now, jitter)
                tasks.turn = None
            elif transitions.is_current(hold.ticket, task):
                task = tasks.apply(transitions.reconcile, task, report, now)
                if task.state == "RECONCILING":
                    tasks.schedule_reconcile(task)
        tasks.send()

    async def on_reported_late(self, message: ReportedLate) -> None:
        for task in await self._load([message.report.task_id]):
            self._tasks.apply(transitions.report_late, task, message.report, self.dispatcher.now)
        self._tasks.send()

    def on_progressed(self, message: Progressed) -> None:
        for progress in message.values:
            if hold := self._tasks.holds.get(progress.token):
                self._tasks.take_progress(hold.ticket.id, progress.token, progress.value)
        if message.store:
            self._store_progress(None)
        elif self._tasks.progressed:
            self._progress_alarm.fire_by(self._progress_stored_at + PROGRESS_EVERY)

    def on_store_progress(self, message: StoreProgress) -> None:
        self._progress_stored_at = self.dispatcher.now
        self._store_progress(PROGRESS_PER_TURN)
        if self._tasks.progressed:
            self._progress_alarm.fire_by(self._progress_stored_at + PROGRESS_EVERY)

    def on_keep_note(self, message: KeepNote) -> bool:
        note = message.note
        if len(value := values.checked(note.value, "value")) > MAX_NOTE_BYTES:
            raise Refused("TOO_LARGE", f"a note's `value` is over the limit of {MAX_NOTE_BYTES} bytes")
        if message.task is not None:
            self._tasks.recall(message.task)
        task = self._tasks.started.get(note.task_id)
        if task is not None and (is_latest := evidence.is_latest(task, note.token)):
            self._tasks.apply(evidence.with_note, task, note.sequence, value, self.dispatcher.now)
        self._tasks.send()
        return task is not None and is_latest and not self._tasks.is_set_aside(task.id)

    def on_lost(self, message: Lost) -> None:
        tasks = self._tasks
        for token in message.tokens:
            if (hold := tasks.release(token)) and (task := tasks.started.get(hold.ticket.id)):
                if transitions.runs_under(task, token):
                    self._lose(task, transitions.WORKER_LOST)
                elif is_for_reconciler(hold.ticket) and transitions.is_current(hold.ticket, task):
                    tasks.schedule_reconcile(task)
        tasks.send()

    def on_alarm_fired(self, message: AlarmFired) -> None:
        tasks, now = self._tasks, self.dispatcher.now
        for hold in [hold for hold in tasks.holds.values() if hold.deadline <= now and hold.id not in tasks.overdue]:
            tasks.interrupt(hold.id)
            if (task := tasks.started.get(hold.ticket.id)) and transitions.runs_under(task, hold.id):
                tasks.keep_overdue(hold)
                self._lose(task, transitions.ATTEMPT_TIMEOUT)
        if later := [hold.deadline for hold in tasks.holds.values() if hold.deadline > now]:
            self._alarm.fire_by(max(min(later), now + DEADLINE_GRAIN))
        tasks.send()

    async def on_expire(self, message: Expire) -> None:
        for task in await self._load(message.task_ids, waiting=True):
            self._tasks.apply(transitions.expire, task, self.dispatcher.now)
        self._tasks.send()

    async def on_withdraw(self, message: Withdraw) -> None:
        for task in await self._load(message.task_ids):
            self._interrupt_if_asked(self._tasks.apply(transitions.withdraw, task, message.force, self.dispatcher.now))
        self._tasks.send()

    def on_link_retry(self, message: LinkRetry) -> None:
        self._tasks.apply(controls.link_retry, message.task, message.copy_id, message.by, self.dispatcher.now)

    def on_get_progress(self, message: GetProgress) -> dict[str, bytes]:
        started, unstored = self._tasks.started, self._tasks.progressed
        return {each: unstored.get(each) or started[each].progress for each in message.task_ids if each in started}

    async def on_cancel_tasks(self, message: CancelTasks) -> list[Controlled]:
        results = list[Controlled]()
        for task in await self._load(message.task_ids):
            reason = controls.why_not_cancel(task, message.as_of)
            if reason is None:
                task = self._interrupt_if_asked(
                    self._tasks.apply(controls.cancel, task, message.by, self.dispatcher.now)
                )
                self.context.audit(message.by, "task.cancel", task.id)
            results.append((task, reason))
        self._tasks.send()
        return results

    async def on_resolve_tasks(self, message: ResolveTasks) -> list[Controlled]:
        context, verdict, results = self.context, message.verdict, list[Controlled]()
        for task in await self._load(message.task_ids):
            reason = controls.why_not_resolve(task, verdict, self.dispatcher.now)
            if reason is None and not controls.is_repeat(task, verdict):
                task = self._tasks.apply(controls.resolve, task, verdict, context.new_id(), self.dispatcher.now)
                context.audit(verdict.by, "task.resolve", task.id, verdict.outcome)
            results.append((task, reason))
        self._tasks.send()
        return results

    async def on_dismiss_tasks(self, message: DismissTasks) -> list[Controlled]:
        results = list[Controlled]()
        for task in await self._load(message.task_ids):
            if (reason := controls.why_not_dismiss(task, message.as_of)) is None:
                task = self._tasks.apply(controls.signed, task, "DISMISS", message.by, self.dispatcher.now)
                self.context.audit(message.by, "task.dismiss", task.id)
            results.append((task, reason))
        return results

    async def on_describe(self, message: Describe) -> QueueView:
        levels, delayed = await ask(self._permits, CountWaiting(self._settings.id))
        tasks, settings = self._tasks, self._settings
        counts = QueueCounts(
            sum(level.ready for level in levels.values()),
            delayed,
            sum(task_id not in tasks.uncertain for task_id in tasks.started),
            len(tasks.uncertain),
            *(tasks.finished[state] for state in FINISHED),
        )
        return QueueView(
            settings.id,
            settings.max_concurrency,
            settings.max_starts_per_second,
            settings.max_backlog,
            settings.paused,
            settings.ageing_ms,
            counts,
            levels,
        )

    async def on_explain(self, message: Explain) -> Explanation:
        holds, sessions = list(self._tasks.holds.values()), self.context.sessions
        holders = dict.fromkeys(() if message.task else (hold.holder.id for hold in holds))
        asked = {holder: ask(sessions[holder], DescribeWorker()) for holder in holders if holder in sessions}
        gone = {holder for holder, reply in asked.items() if await reply is None}
        holding, uncertain = tuple(hold.ticket.id for hold in holds), frozenset(self._tasks.uncertain)
        stranded = tuple(hold for hold in holds if hold.holder.id in gone)
        return await ask(
            self._permits, Diagnose(self._settings.id, message.task, holding, uncertain, stranded, message.recent)
        )

    def on_list_needs(self, message: ListNeeds) -> list[NeededHandler]:
        needs = {(task.spec.handler, task.spec.version) for task in self._tasks.started.values()}
        needs |= set(map(handler_of, {key for key, _ in self._tasks.uncertain.values()}))
        return [NeededHandler(*need, self._settings.id, "started tasks", False) for need in sorted(needs)]

    async def _load(self, task_ids: Sequence[str], waiting: bool = False) -> list[Task]:
        """Leaves out tasks that are gone, corrupt or in quarantine. A corrupt one that was `waiting` is set aside."""
        self._tasks.send()  # A ticket must reach the permits before it can be withdrawn.
        with self.context.records.reading() as reading:
            await reading.fetch(TASKS, task_ids)
            found = reading.present(TASKS, task_ids)
            for corrupt in found if waiting else ():
                if isinstance(corrupt, Corrupt) and not self._tasks.is_set_aside(corrupt.key):
                    self._tasks.set_aside(corrupt.key, corrupt, None)
            return [task for task in found if isinstance(task, Task) and not self._tasks.is_set_aside(task.id)]

    def _store_progress(self, most: int | None) -> None:
        for task_id in list(islice(self._tasks.progressed, most)):
            self._tasks.store_progress(self._tasks.started[task_id])

    def _under_declared_policy(self, task: Task, holder: Holder) -> Task:
        declarations = self.context.declarations
        if self._tasks.is_set_aside(task.id) or holder.id not in self.context.sessions:  # Its worker has just left.
            return task
        newest, workers_own = declarations.of_task(task.spec), declarations.of_worker(holder.id, task.spec)
        return self._tasks.apply(policies.enforce, task, newest, workers_own)

    def _interrupt_if_asked(self, task: Task) -> Task:
        if task.interrupt and task.state == "RUNNING" and task.attempt is not None:
            self._tasks.interrupt(task.attempt.token)
        return task

    def _lose(self, task: Task, error: Failure) -> None:
        self._tasks.apply(transitions.lose, task, error, self.dispatcher.now, self.context.ids.random)

    def _authorize(self, tickets: list[Ticket], reading: Reading, holder: Holder, claimed_at: int, go: bool) -> None:
        context, tasks, now = self.context, self._tasks, self.dispatcher.now
        session = context.sessions.get(holder.id) if go and not self._settings.paused else None
        holds, grants = list[Hold](), list[Grant]()
        for ticket, token in zip(tickets, context.ids.tokens(len(tickets)), strict=True):
            startable = self._startable(ticket, reading)
            if startable is None or session is None:
                tasks.released.append((ticket, holder.id))
                if startable is not None:
                    tasks.waiting.append(ticket)
                continue
            task, value = startable
            fencing_number = context.ids.next_fencing_number(now)
            if task.state == "QUEUED":
                task = tasks.apply(transitions.authorize, task, token, holder, fencing_number, claimed_at, now)
                if task.state == "QUEUED":
                    tasks.released.append((ticket, holder.id))
                    continue
            hold = tasks.holds[token] = Hold(token, ticket, holder, transitions.attempt_deadline(task, now))
            if task.state == "RECONCILING":
                tasks.recall(task)
                tasks.keep(hold)
            holds.append(hold)
            grants.append(transitions.grant(task, value, hold, fencing_number, now))
        self._permits.tell(Decided(self._settings.id, len(tickets)))
        tasks.send()
        if session is not None and holds:
            session.tell(Deliver(tuple(holds), tuple(grants)))
            self._alarm.fire_by(min(hold.deadline for hold in holds))

    def _startable(self, ticket: Ticket, reading: Reading) -> tuple[Task, bytes] | None:
        """The task and its input, unless it has changed since its ticket was picked."""
        task = reading.get(TASKS, ticket.id)
        if self._tasks.is_set_aside(ticket.id):
            return None
        if not isinstance(task, Task):
            if task is not None:
                self._tasks.set_aside(ticket.id, task, None)
            return None
        if not transitions.is_current(ticket, task):
            if task.state == "QUEUED":  # The ticket may have come from a damaged header, and be the task's only one.
                self._tasks.waiting.append(ticket_of(task))
            return None
        may_expire = ticket.expires_at is not None or task.spec.policy.total_timeout_ms is not None
        if may_expire and self._tasks.apply(transitions.expire, task, self.dispatcher.now) is not task:
            return None
        try:
            return task, reading.input_of(task.id, task.spec.input)
        except Corrupt as corrupt:
            self._tasks.set_aside(task.id, corrupt, task)
            return None
