"""The actor for an instance whose workflow is code."""

from orbit.actors.namespace.context import NamespaceContext
from orbit.actors.reads.messages import CameToRest
from orbit.actors.streams.messages import AppendFromCode
from orbit.actors.workflows.instance import InstanceActor
from orbit.actors.workflows.messages import DeliverSignal, RunErrand
from orbit.domain.base import Ended
from orbit.domain.code import controls, driving, explain, signals
from orbit.domain.code.records import signal_key_id
from orbit.domain.code.run import CodeRun
from orbit.domain.workflows import signals as any_signals
from orbit.domain.workflows.controls import Signature
from orbit.domain.workflows.records import Order, Signal
from orbit.domain.workflows.run import Effects
from orbit.store.tables import HISTORY, SIGNAL_KEYS, SIGNALS, STATES
from orbit_sdk.wire.common import Cause
from orbit_sdk.wire.workflows import Recover


class CodeInstanceActor(InstanceActor):
    writes = (*InstanceActor.writes, HISTORY, STATES, SIGNAL_KEYS)

    def __init__(self, context: NamespaceContext, run: CodeRun) -> None:
        super().__init__(context, run)
        self._code = run

    async def on_deliver_signal(self, message: DeliverSignal) -> tuple[Signal, bool]:  # type: ignore[override]
        run, request = self._code, message.request
        any_signals.check_fields(request)
        if request.idempotency_key is not None and run.instance.signals:
            with self.context.records.reading() as reading:
                key_id = signal_key_id(run.id, request.idempotency_key)
                await reading.fetch(SIGNAL_KEYS, [key_id])
                if key := reading.get_or_raise(SIGNAL_KEYS, key_id):
                    [original] = await reading.load(SIGNALS, [key.signal_id])
                    return any_signals.checked_repeat(request, original), False
        signals.check_room(run, request)
        return self._answer(
            lambda: signals.receive(run, any_signals.new_signal(run, request, message.sender, message.start))
        ), True

    def _take_ending(self, ended: Ended) -> None:
        driving.take_ending(self._code, ended)

    def _apply_order(self, order: Order, by: Signature) -> None:
        controls.apply_order(self._code, order, by)

    def _recover(self, request: Recover, by: Signature) -> bool:
        return controls.recover(self._code, request, by)

    def _causes(self) -> list[Cause]:
        return explain.causes(self._code)

    def _advance(self) -> int | None:
        driving.advance(self._code)
        return driving.next_wake(self._code)

    def _send(self, effects: Effects) -> None:
        if effects.chunks:
            self.context.refs["streams"].tell(AppendFromCode(self._code.id, tuple(effects.chunks)))
        super()._send(effects)
        run, context = self._code, self.context
        for origin in effects.errands:
            if (step := run.active.get(run.id + origin.step)) and (node := run.nodes[step.name]).request:
                context.refs["workflow"].tell(RunErrand(origin, node.request, node.call.key, run.code.reach))
        if awaited := [each for each in effects.closed_signals if each in context.watched]:
            context.refs["reads"].tell(CameToRest(tuple(awaited)))
