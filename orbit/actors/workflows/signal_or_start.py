"""Gives a signal to the unfinished instance that has a business key, or else to a new one."""

from typing import Any

from msgspec.structs import replace

from orbit.actors.namespace.context import NamespaceContext
from orbit.actors.runtime.actor import ask
from orbit.actors.runtime.promise import Promise
from orbit.actors.workflows.messages import Address, DeliverSignal, SignalOrStart, StartInstances
from orbit.domain.base import Origin, Refused
from orbit.domain.code.records import signal_key_id
from orbit.domain.definitions.expressions import encode
from orbit.domain.workflows import signals
from orbit.domain.workflows.records import Instance, Signal, without_output
from orbit.store.selection import Selection
from orbit.store.tables import INSTANCES, SIGNAL_KEYS, SIGNALS

REPEATS_LOOK_BACK = 20  # Among how many of the newest instances with the key a repeated request finds its original


class SignalsOrStarts:
    """Requests with one business key take turns, so that only one of them starts an instance."""

    def __init__(self, context: NamespaceContext) -> None:
        self._context = context
        self._last: dict[tuple[str, str | None], Promise[None]] = {}

    async def take(self, message: SignalOrStart) -> tuple[Signal, bool]:
        key, done = (message.start.definition, message.start.business_key), Promise[None]()
        earlier, self._last[key] = self._last.get(key), done
        try:
            if earlier is not None:
                await earlier
            return await self._deliver(message)
        finally:
            if self._last[key] is done:
                del self._last[key]
            done.set()

    async def _deliver(self, message: SignalOrStart) -> tuple[Signal, bool]:
        context, start, library = self._context, replace(message.start, idempotency_key=None), self._context.library
        signals.check_fields(message.signal)
        planned, _ = library.start(start, Origin("caller", ""), "", 0)  # It may be started much later.
        message.token.require_reach((published := library.find(planned.definition, planned.version)).guard)
        if library.plan(published).definition.code is None:
            raise Refused("INVALID_ARGUMENT", "this needs an `async def` workflow: a graph cannot pass a signal on")
        while True:
            found = await self._newest({"business_key": start.business_key, "definition": start.definition})
            for instance in found:
                message.token.require_reach(library.find(instance.definition, instance.version).guard)
            if original := await self._sent_before(found, message.signal.idempotency_key):
                return signals.checked_repeat(message.signal, original), False
            target = next((each for each in found if each.completed_at is None), None)
            if target is None:
                [started] = await ask(context.refs["definitions"], StartInstances((start,), message.token))
                if isinstance(started, Refused):
                    raise started
                target = started[0]
            try:
                return await ask(
                    context.refs["workflow"],
                    Address(target.id, DeliverSignal(message.signal, message.token.name, encode(start))),
                )
            except signals.Finished:
                continue

    async def _newest(self, where: dict[str, Any]) -> list[Instance]:
        """Large outputs cut a page short."""
        found, below = list[Instance](), None
        while True:
            chosen = Selection(INSTANCES, REPEATS_LOOK_BACK - len(found), where, below=below, newest_first=True)
            page = await self._context.records.select(chosen)
            found += map(without_output, page.records)
            if (below := page.resume_at) is None or len(found) == REPEATS_LOOK_BACK:
                return found

    async def _sent_before(self, instances: list[Instance], key: str | None) -> Signal | None:
        with self._context.records.reading() as reading:
            keys = await reading.load(SIGNAL_KEYS, [signal_key_id(each.id, key) for each in instances if key])
            return next(iter(await reading.load(SIGNALS, [each.signal_id for each in keys[:1]])), None)
