"""The actor for one workflow instance: it runs the interpreter, and carries out what that decides."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from msgspec.structs import replace

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import InstancesChanged, Open, Orders, Rested, Withdraw
from orbit.actors.runtime.messages import Ask, Message
from orbit.actors.tasks.admission import enqueue
from orbit.domain.access import Operator
from orbit.domain.base import Ended, Origin, Refused
from orbit.domain.values import NULL
from orbit.domain.workflows import controls, explain, interpreter, maps, recovery, signals
from orbit.domain.workflows.records import (
    Activation,
    Force,
    InboxEntry,
    Instance,
    Item,
    Order,
    Signal,
    Withdrawal,
    item_id,
)
from orbit.domain.workflows.run import WORK_PER_TURN, Effects, ItemRead, Run
from orbit.domain.workflows.sizes import size_of
from orbit.store.queries import Selection, under
from orbit.store.table import Table
from orbit.store.tables import ACTIVATIONS, EVENTS, INBOX, INSTANCES, ITEMS, SIGNALS
from orbit_sdk.wire.common import Cause
from orbit_sdk.wire.workflows import Recover, SendSignal

T = TypeVar("T")

TABLES: dict[type, Table[Any]] = {Activation: ACTIVATIONS, Item: ITEMS, Signal: SIGNALS}
ITEMS_PER_READ = 1000


class Advance(Message, frozen=True):
    """Takes in news, orders and stored letters, then does whatever is due."""

    endings: tuple[Ended, ...] = ()
    orders: tuple[Order, ...] = ()
    letters: tuple[InboxEntry, ...] = ()


class FetchItems(Message, frozen=True):
    sweep: ItemRead


class DeliverSignal(Ask[tuple[Signal, bool]], frozen=True):
    request: SendSignal


class ControlInstance(Ask[Instance], frozen=True):
    action: Order | Recover | Literal["resolve"]
    by: Operator


class CheckChild(Ask[Origin], frozen=True):
    """From a route, before it recovers a child with this origin. Refuses, or gives this instance's own origin."""

    origin: Origin


class ExplainInstance(Ask[list[Cause]], frozen=True):
    pass


class InstanceActor(NamespaceMember):
    """The interpreter has no effect until it has finished, so a fault in it quarantines this instance and no more."""

    def __init__(self, context: NamespaceContext, run: Run) -> None:
        super().__init__(context)
        self.run = run
        self.fetching = 0
        self._stored = run.instance
        self._rested = Rested(run.id, None, (), False)
        self._broken = False
        self._weighed: tuple[Instance, int] | None = None

    def size(self) -> int:
        """Roughly the memory that it holds. It is counted only when asked, and again only after a change."""
        if self._weighed is None or self._weighed[0] is not self._stored:
            self._weighed = self._stored, size_of(self.run)
        return self._weighed[1]

    def on_advance(self, message: Advance) -> None:
        run = self.run
        endings, orders = message.endings, message.orders
        if message.letters:
            endings = tuple(letter.ended for letter in message.letters if letter.ended)
            orders = tuple(letter.order for letter in message.letters if letter.order)

        def take() -> None:
            if not run.instance.revision:
                interpreter.begin(run)
            if run.blocked:
                run.wake_blocked()
            if (
                not self.context.records.group_commit.admits()
            ):  # Or parents and children could keep one turn going for ever.
                run.effects.work = WORK_PER_TURN
            for ended in endings:
                if not interpreter.hear(run, ended):
                    recovery.hear_of_child(run, ended)
            for order in orders:
                controls.obey(run, order, controls.BY_PARENT)

        taken = self._turn(take)
        if taken and message.letters:
            for letter in message.letters:
                self.context.records.shelf(INBOX).delete(letter.id)
            del self.context.letters[run.id]
        elif not taken and not message.letters:
            for ended in endings:
                post_letter(self.context, run.id, ended, None)
            for order in orders:
                post_letter(self.context, run.id, None, order)

    async def on_fetch_items(self, message: FetchItems) -> None:
        sweep = message.sweep
        above, below = under(sweep.prefix)
        if sweep.backwards:
            below = item_id(sweep.prefix, sweep.start + 1)
        elif sweep.start >= 0:
            above = item_id(sweep.prefix, sweep.start - 1)
        chosen = Selection(ITEMS, ITEMS_PER_READ, {"state": sweep.states}, above, below, sweep.backwards)
        found = await self.context.records.select(chosen)
        self.fetching -= 1

        def take() -> None:
            if found.corrupt:
                raise LookupError(found.corrupt[0])
            maps.receive(self.run, sweep, found.records, found.resume_at is not None)

        self._turn(take)

    def on_deliver_signal(self, message: DeliverSignal) -> tuple[Signal, bool]:
        if original := signals.check(self.run, message.request):
            return original, False
        return self.run.signals[self._answer(lambda: signals.receive(self.run, message.request))], True

    def on_control_instance(self, message: ControlInstance) -> Instance:
        run, action, by = self.run, message.action, controls.signature(message.by)

        def steer() -> tuple[str, str | None] | None:
            """Gives what to audit, unless the request was a repeat."""
            if isinstance(action, Recover):
                detail = f"{action.action} {action.step or 'every failed step'}"
                return ("recover", detail) if recovery.recover(run, action, by) else None
            if action == "resolve":
                return ("resolve", None) if controls.resolve(run, by) else None
            controls.check_order(run, action)
            controls.obey(run, action, by)
            return action.action, None

        if done := self._answer(steer):
            self.context.audit(message.by, f"workflow.{done[0]}", run.id, done[1])
        return run.instance

    def on_check_child(self, message: CheckChild) -> Origin:
        recovery.check_child(self.run, message.origin)
        return self.run.instance.origin

    def on_explain_instance(self, message: ExplainInstance) -> list[Cause]:
        return self._answer(lambda: explain.causes(self.run))

    def _answer(self, act: Callable[[], T]) -> T:
        """Fires what is due first, so that a signal or command cannot beat a deadline that has passed."""
        answers: list[T] = []
        if not self._turn(lambda: None) or not self._turn(lambda: answers.append(act()), Refused):
            raise in_quarantine(self.run.id)
        return answers[0]

    def _turn(self, act: Callable[[], None], *passed_on: type[Exception]) -> bool:
        run = self.run
        if self._broken:
            return False
        run.now = self.dispatcher.now
        try:
            act()
            interpreter.advance(run)
            wake_at = interpreter.next_wake(run)
        except passed_on:
            raise
        except Exception as error:
            self._broken = True
            if not self._stored.revision:
                self._store(replace(self._stored, wake_at=0))
            self.context.set_aside("workflow", run.id, error)
            self.context.refs["workflow"].tell(Rested(run.id, None, (), True))
            return False
        effects, run.effects = run.effects, Effects()
        self._record(effects, wake_at)
        self._send(effects)
        rested = Rested(run.id, wake_at, tuple(run.blocked), bool(run.instance.completed_at))
        if rested != self._rested or wake_at == 0 or run.blocked:
            self._rested = rested
            self.context.refs["workflow"].tell(rested)
        return True

    def _record(self, effects: Effects, wake_at: int | None) -> None:
        run, shelf = self.run, self.context.records.shelf
        for record in effects.records.values():
            shelf(TABLES[type(record)]).put(record)
        if effects.events:
            for page in run.pages_for(effects.events):
                shelf(EVENTS).put(page)
        # After a restart, an instance that was waiting on memory alone must be loaded at once.
        wake_at = 0 if run.blocked or effects.item_reads or self.fetching else wake_at
        attention = interpreter.needs_attention(run)
        stored = self._stored
        if (
            effects.records
            or effects.events
            or run.instance is not stored
            or (wake_at, attention) != (stored.wake_at, stored.attention)
        ):
            run.instance = replace(run.instance, wake_at=wake_at, attention=attention, activations=run.activations)
            self._store(run.instance)

    def _store(self, instance: Instance) -> None:
        was_live, is_live = self._stored.completed_at is None, instance.completed_at is None
        if is_live != was_live:
            self.context.unfinished[instance.definition, instance.version] += is_live - was_live
        self._stored = instance
        self.context.records.shelf(INSTANCES).put(instance)

    def _send(self, effects: Effects) -> None:
        context = self.context
        if effects.tasks:
            for queue, count in effects.places.items():
                context.backlog.adjust(queue, count)
            enqueue(context, effects.tasks)
        if effects.children:
            context.refs["workflow"].tell(Open(tuple(effects.children)))
        if effects.withdrawals:
            grouped: dict[tuple[str, Force], list[str]] = {}
            for queue, task_id, force in effects.withdrawals:
                grouped.setdefault((queue, force), []).append(task_id)
            for (queue, force), task_ids in grouped.items():
                # The queue may have to read the tasks first, and this turn can commit meanwhile.
                withdrawal = Withdrawal(queue, tuple(dict.fromkeys(task_ids)), force)
                letter_id = self.run.id + context.new_id()
                context.records.shelf(INBOX).put(InboxEntry(letter_id, withdrawal=withdrawal))
                context.queues[queue].tell(Withdraw(withdrawal, letter_id))
        if effects.orders:
            context.refs["workflow"].tell(Orders(tuple(effects.orders)))
        for sweep in effects.item_reads:
            self.fetching += 1
            self.actor_ref.tell(FetchItems(sweep))
        if effects.states and context.subscriber is not None:
            context.subscriber.tell(InstancesChanged(tuple(effects.states)))
        if effects.recovered and (origin := self.run.instance.origin).kind == "workflow":
            context.announce([Ended(self.run.id, origin, "RECOVERED", NULL, None, False, self.run.now)])
        if (effects.states or effects.ending_again) and self.run.instance.completed_at is not None:
            context.waiters.wake(self.run.id)
            if self.run.instance.origin.kind in context.refs:
                context.announce([recovery.news_of(self.run)])


def post_letter(context: NamespaceContext, instance_id: str, ended: Ended | None, order: Order | None) -> None:
    letter = InboxEntry(instance_id + context.new_id(), ended, order)
    context.records.shelf(INBOX).put(letter)
    context.letters.setdefault(instance_id, []).append(letter)


def in_quarantine(instance_id: str) -> Refused:
    return Refused("UNAVAILABLE", f"workflow {instance_id} is in quarantine: see `orbit quarantine list`")
