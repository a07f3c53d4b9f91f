"""The actor for one workflow instance: it runs the interpreter, and carries out what that decides."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from msgspec.structs import replace

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.reads.messages import CameToRest
from orbit.actors.runtime.messages import Message
from orbit.actors.triggers.messages import InstancesChanged
from orbit.actors.workflows.messages import (
    Advance,
    CheckChild,
    ControlInstance,
    DeliverSignal,
    ExplainInstance,
    InstanceStatus,
    Open,
    Orders,
    Undelivered,
    Weigh,
    WithdrawTasks,
)
from orbit.domain.base import Ended, Origin, Refused, grouped, under
from orbit.domain.failures import is_open_instance, open_instance
from orbit.domain.values import NULL
from orbit.domain.workflows import controls, explain, interpreter, maps, recovery, signals
from orbit.domain.workflows.records import (
    Instance,
    Order,
    Signal,
    Withdrawal,
    correlations_in,
    item_id,
)
from orbit.domain.workflows.run import WORK_PER_TURN, Effects, ItemRead, Run
from orbit.domain.workflows.sizes import size_of, size_to_store
from orbit.store.selection import Selection
from orbit.store.table import Table
from orbit.store.tables import ACTIVATIONS, ALL, CORRELATIONS, EVENTS, INSTANCES, ITEMS, OPEN_INSTANCES, SIGNALS
from orbit_sdk.wire.common import Cause, Failure
from orbit_sdk.wire.workflows import DismissWorkflow, Recover

T = TypeVar("T")

TABLES: dict[type, Table[Any]] = {table.kind: table for table in ALL.values()}
ITEMS_PER_READ = 1000


class FetchItems(Message, frozen=True):
    """From the actor itself, when the interpreter needs a map's items that are not in memory."""

    read: ItemRead


class InstanceActor(NamespaceMember):
    """The interpreter has no effect until it has finished, so a fault in it quarantines this instance and no more."""

    writes: ClassVar[tuple[Table[Any], ...]] = (
        INSTANCES,
        ACTIVATIONS,
        ITEMS,
        SIGNALS,
        EVENTS,
        CORRELATIONS,
        OPEN_INSTANCES,
    )

    def __init__(self, context: NamespaceContext, run: Run) -> None:
        super().__init__(context)
        self._run, self._stored = run, run.instance
        self._status = InstanceStatus(
            run.id,
            finished=run.instance.completed_at is not None,
            blocked=run.instance.is_blocked,
            version=run.instance.version,
            stuck=None if run.instance.attention else False,  # The parent may know or not, so it will be told.
        )  # As its parent knows it
        self._fetching = 0

    def on_weigh(self, message: Weigh) -> int:
        return size_of(self._run)

    def on_advance(self, message: Advance) -> None:
        run = self._run

        def take() -> None:
            if not run.instance.revision:
                interpreter.begin(run)
            if run.blocked:
                run.wake_blocked()
            # Otherwise a time-out could beat a result in the inbox, or parents and children keep one turn going.
            if message.has_more or not self.context.records.group_commit.admits():
                run.effects.work = WORK_PER_TURN
            for ended in message.endings:
                self._take_ending(ended)
            for order in message.orders:
                self._apply_order(order, controls.BY_PARENT)

        if not self._interpret(take):
            self.context.refs["workflow"].tell(Undelivered(run.id, message))

    async def on_fetch_items(self, message: FetchItems) -> None:
        read = message.read
        above, below = under(read.prefix)
        if read.backwards:
            below = item_id(read.prefix, read.start + 1)
        elif read.start >= 0:
            above = item_id(read.prefix, read.start - 1)
        chosen = Selection(ITEMS, ITEMS_PER_READ, {"state": read.states}, above, below, read.backwards)
        found = await self.context.records.select(chosen)
        self._fetching -= 1

        def take() -> None:
            if found.corrupt:
                raise LookupError(found.corrupt[0])
            maps.receive(self._run, read, found.records, found.resume_at is not None)

        self._interpret(take)

    def on_deliver_signal(self, message: DeliverSignal) -> tuple[Signal, bool]:
        if original := signals.check(self._run, message.request):
            return original, False
        return self._run.signals[
            self._answer(lambda: signals.receive(self._run, message.request, message.sender))
        ], True

    def on_control_instance(self, message: ControlInstance) -> Instance:
        run, action, by = self._run, message.action, controls.signature(message.by)

        def apply() -> tuple[str, str | None] | None:
            """Gives what to audit, unless the request was a repeat."""
            if isinstance(action, Recover):
                detail = f"{action.action} {action.step or 'every failed step'}"
                return ("recover", detail) if self._recover(action, by) else None
            if isinstance(action, DismissWorkflow):
                return ("dismiss", None) if controls.dismiss(run, action.revision, by) else None
            if action == "resolve":
                return ("resolve", None) if controls.resolve(run, by) else None
            controls.check_order(run, action)
            late = run.instance.completed_at and f"it changed nothing: the workflow was already {run.instance.state}"
            self._apply_order(action, by)
            return action.action, late or None

        if done := self._answer(apply):
            self.context.audit(message.by, f"workflow.{done[0]}", run.id, done[1])
        return run.instance

    def on_check_child(self, message: CheckChild) -> Origin:
        recovery.check_child(self._run, message.origin)
        return self._run.instance.origin

    def on_explain_instance(self, message: ExplainInstance) -> list[Cause]:
        return self._answer(self._causes)

    # The rules that differ between a graph and code

    def _take_ending(self, ended: Ended) -> None:
        if not interpreter.take_ending(self._run, ended):
            recovery.take_child_ending(self._run, ended)

    def _apply_order(self, order: Order, by: controls.Signature) -> None:
        controls.apply_order(self._run, order, by)

    def _recover(self, request: Recover, by: controls.Signature) -> bool:
        return recovery.recover(self._run, request, by)

    def _causes(self) -> list[Cause]:
        return explain.causes(self._run)

    def _advance(self) -> int | None:
        """Gives the time of its next wake."""
        interpreter.advance(self._run)
        return interpreter.next_wake(self._run)

    def _answer(self, act: Callable[[], T]) -> T:
        """Fires what is due first, so that a signal or command cannot beat a deadline that has passed."""
        answers: list[T] = []
        if not self._interpret(lambda: None) or not self._interpret(lambda: answers.append(act()), Refused):
            raise in_quarantine(self._run.id)
        return answers[0]

    def _interpret(self, act: Callable[[], None], *passed_on: type[Exception]) -> bool:
        run = self._run
        if self._status.broken:
            return False
        run.now = self.dispatcher.now
        try:
            act()
            wake_at = self._advance()
        except passed_on:
            raise
        except Exception as error:
            if not self._stored.revision:
                self._store(replace(self._stored, wake_at=0))
            self.context.set_aside("workflow", run.id, error)
            self._status = InstanceStatus(run.id, finished=self._stored.completed_at is not None, broken=True)
            self.context.refs["workflow"].tell(self._status)
            return False
        effects, run.effects = run.effects, Effects()
        self._record(effects, wake_at)
        self._send(effects)
        finished = run.instance.completed_at is not None
        status = InstanceStatus(
            run.id,
            wake_at,
            tuple(run.blocked),
            finished,
            self._fetching > 0,
            False,
            run.instance.is_blocked,
            run.instance.version,
            run.instance.attention and not finished and interpreter.stuck_compensation(run) is not None,
        )
        if status != self._status or wake_at == 0 or run.blocked or finished:
            self._status = status
            self.context.refs["workflow"].tell(status)
        return True

    def _record(self, effects: Effects, wake_at: int | None) -> None:
        run = self._run
        for record in effects.records.values():
            table = self.writer(TABLES[type(record)])
            (table.add if record.id in effects.opened else table.put)(record)
        for correlation in correlations_in(effects.records.values()):
            self.writer(CORRELATIONS).put(correlation)
        for kind, record_id in effects.deleted:
            self.writer(TABLES[kind]).delete(record_id)
        if effects.events:
            for page in run.pages_for(effects.events):
                self.writer(EVENTS).put(page)
        # After a restart, an instance that was waiting on memory alone must be loaded at once.
        wake_at = 0 if run.blocked or effects.item_reads or self._fetching else wake_at
        attention = interpreter.needs_attention(run) or run.instance.is_blocked
        stored = self._stored
        if attention or stored.trouble:
            self._note_trouble(explain.trouble(run) if attention else None)
        if (
            effects.records
            or effects.deleted
            or effects.events
            or run.instance is not stored
            or (wake_at, attention) != (stored.wake_at, stored.attention)
        ):
            run.instance = replace(
                run.instance, wake_at=wake_at, attention=attention, activations=run.activations, size=size_to_store(run)
            )
            self._store(run.instance)

    def _note_trouble(self, trouble: Failure | None) -> None:
        """A parent that has been recovered waits for the instance under a new origin, and is told again."""
        run, origin = self._run, self._run.instance.origin
        if (trouble, origin) != (self._stored.trouble, self._stored.origin):
            run.instance = replace(run.instance, trouble=trouble)
            if origin.kind == "workflow" and run.instance.completed_at is None:
                self.context.announce([Ended(run.id, origin, "TROUBLE", NULL, trouble, False, run.now)])

    def _store(self, instance: Instance) -> None:
        if is_open_instance(instance):
            self.writer(OPEN_INSTANCES).put(open_instance(instance))
        elif is_open_instance(self._stored):
            self.writer(OPEN_INSTANCES).delete(instance.id)
        if instance.completed_at is not None and self._stored.completed_at is None:
            self.context.counts.workflows.add(instance.definition, instance.state)
        self._stored = instance
        self.writer(INSTANCES).put(instance)

    def _send(self, effects: Effects) -> None:
        context = self.context
        if effects.tasks:
            for queue, count in effects.places.items():
                context.backlog.adjust(queue, count)
            context.enqueue(effects.tasks)
        if effects.children:
            context.refs["workflow"].tell(Open(tuple(effects.children)))
        if effects.withdrawals:
            for (queue, force), ids in grouped(((queue, force), each) for queue, each, force in effects.withdrawals):
                withdrawal = Withdrawal(queue, tuple(dict.fromkeys(ids)), force)
                context.refs["workflow"].tell(WithdrawTasks(self._run.id, withdrawal))
        if effects.orders:
            context.refs["workflow"].tell(Orders(tuple(effects.orders)))
        for read in effects.item_reads:
            self._fetching += 1
            self.actor_ref.tell(FetchItems(read))
        if effects.states and context.listeners:
            context.refs["subscription"].tell(InstancesChanged(tuple(effects.states)))
        if effects.recovered and (origin := self._run.instance.origin).kind == "workflow":
            context.announce([Ended(self._run.id, origin, "RECOVERED", NULL, None, False, self._run.now)])
        if (effects.states or effects.ending_again) and self._run.instance.completed_at is not None:
            if self._run.id in context.watched:
                context.refs["reads"].tell(CameToRest((self._run.id,)))
            if self._run.instance.origin.kind in context.refs:
                context.announce([recovery.ending_of(self._run)])


def in_quarantine(instance_id: str) -> Refused:
    return Refused("UNAVAILABLE", f"workflow {instance_id} is in quarantine: see `orbit quarantine list`")
