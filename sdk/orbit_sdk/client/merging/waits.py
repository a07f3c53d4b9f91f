"""Waits for outcomes, many to a long poll."""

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

COHORT_SIZE = 250
LONG_POLL_MS = 15_000
# A poll cannot take on more ids, so the last free lane comes back often to collect new waits.
LAST_LANE_POLL_MS = 40


class Cohort:
    """Ids that are likely to be read together. A wait for one also asks after the others."""

    __slots__ = ("ids", "known")

    def __init__(self, ids: list[str]) -> None:
        self.ids = ids
        self.known: dict[str, Outcome] = {}


class Wait(Struct):
    """A `glance` is answered at once, with False if there is no outcome yet."""

    id: str
    cohort: Cohort
    glance: bool
    promise: Promise


class Watcher(Merger[Wait]):
    max_lanes = 8
    _long_polls = 0

    def take(self) -> list[Wait]:
        calls: list[Wait] = []
        while self.queue and len(calls) < MAX_BATCH:
            call = self.queue.popleft()
            if not call.promise.done():
                calls.append(call)
        return calls

    async def carry(self, calls: list[Wait]) -> None:
        cohorts = dict.fromkeys(call.cohort for call in calls)
        ids = dict.fromkeys(call.id for call in calls)
        for cohort in cohorts:
            if len(ids) + len(cohort.ids) <= MAX_BATCH:
                ids.update((id, None) for id in cohort.ids if id not in cohort.known)
        found = {outcome.id: outcome for outcome in await self._poll(list(ids), any(call.glance for call in calls))}
        for cohort in cohorts:
            for id in cohort.ids:
                if (outcome := found.get(id)) and outcome.state in self.kind.final:
                    # The copy lets go of the rest of the reply.
                    cohort.known[id] = msgspec.structs.replace(outcome, result=outcome.result.copy())
        for call in calls:
            if outcome := found.get(call.id):
                call.promise.resolve(from_api_error(outcome.refused) if outcome.refused else outcome)
            elif call.glance:
                call.promise.resolve(False)
            else:
                self.queue.append(call)

    async def outcome(self, id: str, cohort: Cohort, deadline: float) -> Outcome:
        """A deadline that has already passed still gets one look."""
        retries: Retries | None = None
        while True:
            if known := cohort.known.get(id):
                return known
            remaining = deadline - monotonic()
            # After a failure, a glance shows at once that the node is back, which renews the retry budget.
            call = Wait(id, cohort, remaining <= 0 or retries is not None, self.pool.runtime.promise())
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

    async def _poll(self, ids: list[str], glance: bool) -> list[Outcome]:
        with self.lock:
            is_long = not glance and self._long_polls < self.max_lanes - 1
            self._long_polls += is_long
        wait_ms = LONG_POLL_MS if is_long else 0 if glance else LAST_LANE_POLL_MS
        try:
            body = msgspec.json.encode(WaitMany(ids, wait_ms))
            reply = await self.pool.exchange("POST", f"{self.kind.path}/wait", body, wait_ms / 1000)
        finally:
            with self.lock:
                self._long_polls -= is_long
        outcomes: Outcomes = read(reply, Outcomes)
        return outcomes.items
