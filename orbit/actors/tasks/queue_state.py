"""Records the transitions of one queue's tasks, and passes on what follows from each."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Concatenate, ParamSpec

from msgspec import Raw
from msgspec.structs import replace

from orbit.actors.namespace.context import NamespaceMember
from orbit.actors.reads.messages import CameToRest
from orbit.actors.runtime.actor import tell
from orbit.actors.tasks.messages import Changed
from orbit.actors.triggers.messages import TasksChanged
from orbit.actors.workers.messages import Interrupt
from orbit.domain import failures, memory, values
from orbit.domain.access import Guard
from orbit.domain.base import Ended, Refused
from orbit.domain.tasks import evidence, policies, transitions
from orbit.domain.tasks.records import (
    FINISHED,
    Hold,
    PastAttempt,
    Task,
    Ticket,
    attempt_id,
    ending_of,
    handler_key,
    has_invalid_input,
    is_drive,
    is_for_reconciler,
    reconcile_ticket_of,
    ticket_of,
)
from orbit.domain.values import Blob
from orbit.store.tables import ATTEMPTS, BLOBS, HOLDS, OPEN_TASKS, TASKS
from orbit_sdk.wire.worker import MAX_PROGRESS_BYTES

P = ParamSpec("P")

MOST_SHARES = 16  # Of one result with later tasks, since each is named in its record


class QueueState:
    """Call `send` before a handler returns or awaits."""

    def __init__(self, actor: NamespaceMember, queue: str) -> None:
        self._context, self._queue, self._writer = actor.context, queue, actor.writer
        self._stored = actor.writer(TASKS)
        # RUNNING tasks, and RECONCILING ones while a grant is out for them. The rest are read when they are needed.
        self.started: dict[str, Task] = {}
        self.uncertain: dict[str, tuple[str, str | None]] = {}  # Each RECONCILING task's handler key and mutex key
        self._kept: Counter[str] = Counter()  # By task, its overdue attempts and calls of its reconcile handler
        self._to_forget: list[str] = []
        self.holds: dict[str, Hold] = {}
        self.overdue: set[str] = set()  # Tokens of attempts that timed out, whose handlers have not stopped
        self.progressed: dict[str, bytes] = {}  # By task, progress that is not stored yet, longest waiting first
        self.finished: Counter[str] = Counter()
        self.waiting: list[Ticket] = []
        self.released: list[tuple[Ticket, str]] = []
        self.unlocked: list[tuple[str, str]] = []
        self.turn: bytes | None = None  # Of the report that is being applied, with the queues of its worker's token
        self.reach: Guard = None
        self._locked: list[tuple[str, str]] = []
        self._withdrawn: list[str] = []
        self._endings: list[Ended] = []
        self._changed: list[Task] = []
        self._at_rest: list[str] = []
        self._setting_aside: set[str] = set()  # `quarantine` has yet to get the message

    def add(self, task: Task, value: bytes) -> None:
        if task.spec.provisional:
            task = policies.adopt(task, self._context.declarations.of_task(task.spec))
        self._stored.add(task)
        if type(task.spec.input) is int:
            self._writer(BLOBS).add(Blob(task.id, value))
            if task.spec.origin.kind == "workflow" and not is_drive(task):
                self._share_input(task, value)
        self.waiting.append(ticket_of(task))
        self.count_keys(task, 1)
        if self._context.listeners and not is_drive(task):
            self._changed.append(task)

    def _share_input(self, task: Task, value: bytes) -> None:
        """It may be the result of a step that has just ended, or the workflow's own input."""
        origin = task.spec.origin
        if (earlier := self._stored.sharer_of(value, origin.id)) is None:
            if not origin.call:  # A step of code does not keep its input.
                self._writer(BLOBS).share(task.id, value, origin.id)
        elif len(earlier.shared_with) < MOST_SHARES:
            self._stored.put(replace(earlier, shared_with=(*earlier.shared_with, task.id)))
            self._stored.share(earlier.id, value, task.id)

    def replace_input(self, task: Task, value: bytes) -> None:
        """The new ticket takes the place of any other."""
        self._stored.put(task)
        if type(task.spec.input) is int:
            self._writer(BLOBS).put(Blob(task.id, value))
        self.waiting.append(ticket_of(task))

    def count_keys(self, task: Task, sign: int) -> None:
        if (spec := task.spec).mutex_key or spec.fairness_key:
            self._context.backlog.other_bytes += sign * memory.use_of_keys(spec.mutex_key, spec.fairness_key)

    def apply(self, rule: Callable[Concatenate[Task, P], Task], task: Task, *args: P.args, **kwargs: P.kwargs) -> Task:
        """A rule that raises puts its task in quarantine, and harms no other."""
        if task.id in self.progressed:
            task = self.store_progress(task)
        try:
            after = rule(task, *args, **kwargs)
            if after is task:
                return task
            transitions.check(task, after)
            self._stored.put(after)
            if after.error is not None or task.error is not None:
                self._list_if_open(task, after)
        except Refused:
            raise
        except Exception as error:
            self.set_aside(task.id, error, task)
            return task
        if after.state == task.state:
            if task.id in self.started:
                self.started[task.id] = after
            return after
        if task.state not in FINISHED:  # Otherwise a person found that it had its effect, and its maker has gone on.
            if after.state != "RUNNING":
                self._context.counts.count_task(task, after, self._context.dispatcher.now)
            self._leave(task, after)
            self.enter(after)
        if self._context.listeners and not is_drive(task):
            self._changed.append(after)
        return after

    def _list_if_open(self, before: Task, after: Task) -> None:
        if failures.is_open_task(after):
            self._writer(OPEN_TASKS).put(failures.open_task(after))
        elif failures.is_open_task(before):
            self._writer(OPEN_TASKS).delete(after.id)

    def take_progress(self, task_id: str, token: str, value: Raw) -> None:
        task = self.started.get(task_id)
        if task and evidence.is_latest(task, token) and len(value) <= MAX_PROGRESS_BYTES and values.is_valid(value):
            self.progressed[task_id] = bytes(value)

    def store_progress(self, task: Task) -> Task:
        task = self.started[task.id] = evidence.with_progress(task, self.progressed.pop(task.id))
        self._stored.put(task)
        return task

    def enter(self, task: Task, announce: bool = True) -> None:
        state = task.state
        if state == "RUNNING":
            self.started[task.id] = task
            return
        if state == "QUEUED":
            self.started.pop(task.id, None)
            self.waiting.append(ticket_of(task))
            return
        if state == "RECONCILING":
            self.started[task.id] = task
            self.uncertain[task.id] = handler_key(task.spec.handler, task.spec.version), task.spec.mutex_key
            self._to_forget.append(task.id)
            if task.spec.mutex_key is not None:
                self._locked.append((task.spec.mutex_key, task.id))
            self.schedule_reconcile(task)
        else:
            self.started.pop(task.id, None)
            if task.spec.origin.kind == "workflow":
                self._trim(task)
                if state == "SUCCEEDED" and not is_drive(task):
                    self._stored.share(task.id, task.result, task.spec.origin.id)
            self.finished[state] += not is_drive(task)
            self._context.backlog.sizes[self._queue] -= 1
            self.count_keys(task, -1)
        if task.id in self._context.watched:
            self._at_rest.append(task.id)
        if announce and task.spec.origin.kind in self._context.refs:
            ended = ending_of(task, self._context.dispatcher.now)
            self._endings.append(replace(ended, turn=self.turn, reach=self.reach) if self.turn else ended)

    def _trim(self, task: Task) -> None:
        """A drive leaves no record, since its instance has all that it did."""
        kept = None if is_drive(task) else transitions.without_input(task)
        if kept is not task:
            self._stored.delete(task.id) if kept is None else self._stored.put(kept)
            if type(task.spec.input) is int:
                self._writer(BLOBS).delete(task.id)

    def schedule_reconcile(self, task: Task) -> None:
        """Schedules the reconcile handler, but not while the handler that it would judge may still be running."""
        if task.attempt is not None and task.attempt.token not in self.overdue:
            self.waiting.append(reconcile_ticket_of(task, self._context.dispatcher.now))

    def keep_overdue(self, hold: Hold) -> None:
        self.overdue.add(hold.id)
        self.keep(hold)

    def keep(self, hold: Hold) -> None:
        """Stores permits that no RUNNING task accounts for, so that the next owner counts them too."""
        self._writer(HOLDS).put(hold)
        self._kept[hold.ticket.id] += 1

    def adopt_holds(self, holds: Iterable[Hold]) -> None:
        for hold in holds:
            self.holds[hold.id] = hold
            self.overdue.add(hold.id)
            self._kept[hold.ticket.id] += 1

    def recall(self, task: Task) -> None:
        """Takes a RECONCILING task that has been read in this turn back into memory, until the next `send`."""
        if task.id in self.uncertain:
            newer = self._stored.latest.get(task.id)  # An earlier message of this turn may have changed it.
            self.started.setdefault(task.id, (newer and newer[0]) or task)
            self._to_forget.append(task.id)

    def release(self, token: str) -> Hold | None:
        """Gives a grant's permits back. Only the first call for a token finds them."""
        hold = self.holds.pop(token, None)
        if hold is not None:
            self.released.append((hold.ticket, hold.holder.id))
            if token in self.overdue:
                self.overdue.remove(token)
                self._release_kept(hold)
                task = self.started.get(hold.ticket.id)
                if task is not None and task.state == "RECONCILING":
                    self.schedule_reconcile(task)
            elif is_for_reconciler(hold.ticket):
                self._release_kept(hold)
        return hold

    def _release_kept(self, hold: Hold) -> None:
        self._writer(HOLDS).delete(hold.id)
        self._kept[hold.ticket.id] -= 1
        if not self._kept[hold.ticket.id]:
            del self._kept[hold.ticket.id]
            self._to_forget.append(hold.ticket.id)

    def interrupt(self, token: str) -> None:
        hold = self.holds.get(token)
        if hold is not None and (session := self._context.sessions.get(hold.holder.id)):
            tell(session, Interrupt(token))

    def set_aside(self, task_id: str, error: Exception, task: Task | None) -> None:
        mutex_key = task.spec.mutex_key if task is not None and task.state != "QUEUED" else None
        _, mutex_key = self.uncertain.pop(task_id, ("", mutex_key))
        if task is not None and task.state == "RUNNING" and mutex_key is not None:
            self._locked.append((mutex_key, task_id))
        self.started.pop(task_id, None)
        self.progressed.pop(task_id, None)
        self._withdrawn.append(task_id)
        self._context.backlog.adjust(self._queue, -1)
        if task is not None:
            self.count_keys(task, -1)
        self._setting_aside.add(task_id)
        self._context.set_aside("task", task_id, error, mutex_key).when_done(
            partial(self._setting_aside.discard, task_id)
        )

    def is_set_aside(self, task_id: str) -> bool:
        return task_id in self._context.quarantined or task_id in self._setting_aside

    def send(self) -> None:
        context = self._context
        while self._to_forget:
            task_id = self._to_forget.pop()
            if task_id in self.uncertain and task_id not in self._kept:
                if task_id in self.progressed:
                    self.store_progress(self.started[task_id])
                self.started.pop(task_id, None)
        parts = (self._withdrawn, self._locked, self.unlocked, self.released, self.waiting)
        if any(parts):
            context.refs["permits"].tell(Changed(*map(tuple, parts)))  # type: ignore[arg-type]
            for part in parts:
                part.clear()
        if self._endings:
            context.announce(self._endings)
            self._endings.clear()
        if self._changed:
            context.refs["subscription"].tell(TasksChanged(tuple(self._changed)))
            self._changed.clear()
        if self._at_rest:
            context.refs["reads"].tell(CameToRest(tuple(self._at_rest)))
            self._at_rest.clear()

    def _leave(self, before: Task, after: Task) -> None:
        if before.state == "RUNNING":
            if after.state == "QUEUED" and has_invalid_input(after) != has_invalid_input(
                replace(before, state="QUEUED")
            ):
                self._endings.append(ending_of(after, self._context.dispatcher.now))
            return
        if before.state == "RECONCILING":
            del self.uncertain[before.id]
            if before.spec.mutex_key is not None:
                self.unlocked.append((before.spec.mutex_key, before.id))
            if after.state == "QUEUED" and before.spec.origin.kind in ("workflow", "schedule"):
                self._endings.append(ending_of(after, self._context.dispatcher.now))
        elif after.state == "RUNNING":
            if before.attempt is not None:
                past = PastAttempt(attempt_id(before.id, before.attempt.generation), before.attempt)
                self._writer(ATTEMPTS).put(past)
            return
        if self.waiting and self.waiting[-1].id == before.id:  # Its reconcile ticket, made a moment ago by `release`.
            self.waiting.pop()
        self._withdrawn.append(before.id)
