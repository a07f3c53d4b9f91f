"""Waits for outcomes. One long poll serves many waits."""

import math
from time import monotonic

import msgspec
from msgspec import Struct

from orbit_sdk.client.merging.merger import Merger
from orbit_sdk.client.runtimes import Promise
from orbit_sdk.client.transport.pool import read
from orbit_sdk.client.transport.retries import Retries
from orbit_sdk.errors import OrbitError, WaitTimeout, from_api_error
from orbit_sdk.wire.common import MAX_BATCH, Outcome, Outcomes, WaitMany

WAIT_GROUP_SIZE = 250
LONG_POLL_MS = 15_000
# Ids cannot be added to a poll that is under way, so the last free sender polls briefly, to pick up new waits.
SHORT_POLL_MS = 40


class WaitGroup:
    """Ids that are likely to be read together. A wait for one also asks for the others, and keeps them in `known`."""

    __slots__ = ("ids", "known")

    def __init__(self, ids: list[str]) -> None:
        self.ids = ids
        self.known: dict[str, Outcome] = {}


class Wait(Struct):
    """An `immediate` wait is answered at once, with False if there is no outcome yet."""

    id: str
    group: WaitGroup
    immediate: bool
    promise: Promise


class WaitMerger(Merger[Wait]):
    max_senders = 8
    _long_polls = 0

    def take(self) -> list[Wait]:
        calls: list[Wait] = []
        while self.queue and len(calls) < MAX_BATCH:
            call = self.queue.popleft()
            if not call.promise.done():
                calls.append(call)
        return calls

    async def send(self, calls: list[Wait]) -> None:
        groups = dict.fromkeys(call.group for call in calls)
        ids = dict.fromkeys(call.id for call in calls)
        for group in groups:
            if len(ids) + len(group.ids) <= MAX_BATCH:
                ids.update((id, None) for id in group.ids if id not in group.known)
        found = {outcome.id: outcome for outcome in await self._poll(list(ids), any(call.immediate for call in calls))}
        for group in groups:
            for id in group.ids:
                if (outcome := found.get(id)) and outcome.state in self.kind.final:
                    # Without the copy, this result would keep the whole reply in memory.
                    group.known[id] = msgspec.structs.replace(outcome, result=outcome.result.copy())
        for call in calls:
            if outcome := found.get(call.id):
                call.promise.resolve(from_api_error(outcome.refused) if outcome.refused else outcome)
            elif call.immediate:
                call.promise.resolve(False)
            else:
                self.queue.append(call)

    async def outcome(self, id: str, group: WaitGroup, deadline: float) -> Outcome:
        """Asks the node once even if the deadline has already passed."""
        retries: Retries | None = None
        while True:
            if known := group.known.get(id):
                return known
            remaining = deadline - monotonic()
            # After a failure, an immediate wait shows at once that the node is back, which renews the retry budget.
            call = Wait(id, group, remaining <= 0 or retries is not None, self.pool.runtime.promise())
            self.enqueue(call)
            answer = await call.promise.wait(remaining if 0 < remaining < math.inf else None)
            if isinstance(answer, Outcome):
                return answer
            if isinstance(answer, OrbitError):
                retries = retries or Retries(self.pool, deadline=deadline)
                if not await retries.pause(answer):
                    raise answer
            else:
                retries = None
            if monotonic() >= deadline:
                noun = self.kind.noun
                raise WaitTimeout(
                    f"Timed out waiting for {noun} {id}, which carries on. See why with `orbit {noun}s explain {id}`."
                ) from (answer or None)

    async def _poll(self, ids: list[str], immediate: bool) -> list[Outcome]:
        with self.lock:
            is_long = not immediate and self._long_polls < self.max_senders - 1
            self._long_polls += is_long
        wait_ms = LONG_POLL_MS if is_long else 0 if immediate else SHORT_POLL_MS
        try:
            body = msgspec.json.encode(WaitMany(ids, wait_ms))
            reply = await self.pool.exchange("POST", f"{self.kind.path}/wait", body, wait_ms / 1000)
        finally:
            with self.lock:
                self._long_polls -= is_long
        outcomes: Outcomes = read(reply, Outcomes)
        return outcomes.items
