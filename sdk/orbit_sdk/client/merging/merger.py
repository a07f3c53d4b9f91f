"""Turns calls that arrive together into shared requests."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from copy import copy
from typing import Generic, Protocol, TypeVar

from orbit_sdk.client.kinds import Kind
from orbit_sdk.client.runtimes import Promise
from orbit_sdk.client.transport.pool import Pool
from orbit_sdk.errors import OrbitError, Unavailable


class Waiting(Protocol):
    @property
    def promise(self) -> Promise: ...


Call = TypeVar("Call", bound=Waiting)


class Merger(ABC, Generic[Call]):
    """Calls queue up, and a few lanes each carry whatever is queued. Nothing waits for company.

    A lane tries once. Each caller retries for itself, so one that is refused or cancelled holds up nobody.
    """

    max_lanes: int

    def __init__(self, pool: Pool, kind: Kind) -> None:
        self.pool = pool
        self.kind = kind
        self.queue: deque[Call] = deque()
        self.lanes = 0
        self._lane_is_coming = False
        self.lock = threading.Lock()

    @abstractmethod
    def take(self) -> list[Call]:
        """Removes one request's worth of calls from the queue, leaving out those whose callers have gone."""

    @abstractmethod
    async def carry(self, calls: list[Call]) -> None:
        """Resolves each call's promise, or queues it again."""

    def enqueue(self, call: Call) -> None:
        with self.lock:
            self.queue.append(call)
            needs_lane = self._reserve_lane()
        if needs_lane:
            self._open_lane()

    async def carry_alone(self, call: Call) -> bool:
        """If nothing else is under way, carries the call on its own thread, which spares it two thread switches."""
        with self.lock:
            if self.lanes:
                return False
            self.lanes += 1
        try:
            await self._carry_or_fail([call])
        finally:
            with self.lock:
                self.lanes -= 1
                needs_lane = self._reserve_lane()
            if needs_lane:
                self._open_lane()
        return True

    def _reserve_lane(self) -> bool:
        if self._lane_is_coming or self.lanes >= self.max_lanes or not self.queue:
            return False
        self._lane_is_coming = True
        self.lanes += 1
        return True

    def _open_lane(self) -> None:
        try:
            self.pool.runtime.spawn(self._run_lane)
        except RuntimeError:  # No thread is to be had. The next call tries again.
            with self.lock:
                self._lane_is_coming = False
                self.lanes -= 1
            raise

    async def _run_lane(self) -> None:
        first = True
        while True:
            with self.lock:
                if first:
                    self._lane_is_coming = first = False
                calls = self.take()
                if not calls:
                    self.lanes -= 1
                    return
                needs_lane = self._reserve_lane()
            try:
                if needs_lane:
                    self._open_lane()
                await self._carry_or_fail(calls)
            except BaseException as error:
                # Cancelled along with every task of the loop, as a rule. Any caller that remains will retry.
                with self.lock:
                    self.lanes -= 1
                    while self.queue:
                        calls.append(self.queue.popleft())
                _fail(calls, Unavailable(f"The request was interrupted by {error!r}."))
                if isinstance(error, Exception):
                    return
                raise

    async def _carry_or_fail(self, calls: list[Call]) -> None:
        try:
            await self.carry(calls)
        except OrbitError as error:
            _fail(calls, error)


def _fail(calls: list[Call], error: OrbitError) -> None:
    for call in calls:
        call.promise.resolve(copy(error))
