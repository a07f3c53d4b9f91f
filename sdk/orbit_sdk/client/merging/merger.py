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
    """Calls go into a queue. A sender is a thread or task that sends all that is queued as one request, until none is.

    Up to `max_senders` run at once. No call is delayed to fill a batch: batches form while the senders are busy.
    A sender tries once. Each caller retries for itself, so one that is refused or cancelled delays no other.
    """

    max_senders: int

    def __init__(self, pool: Pool, kind: Kind) -> None:
        self.pool = pool
        self.kind = kind
        self.queue: deque[Call] = deque()
        self.senders = 0
        self._sender_is_starting = False
        self.lock = threading.Lock()

    @abstractmethod
    def take(self) -> list[Call]:
        """Removes one request's worth of calls from the queue, leaving out those whose callers have gone."""

    @abstractmethod
    async def send(self, calls: list[Call]) -> None:
        """Resolves each call's promise, or queues it again."""

    def enqueue(self, call: Call) -> None:
        with self.lock:
            self.queue.append(call)
            needs_sender = self._reserve_sender()
        if needs_sender:
            self._start_sender()

    async def send_directly(self, call: Call) -> bool:
        """If nothing else is under way, sends the call on the caller's thread, which saves two thread switches."""
        with self.lock:
            if self.senders:
                return False
            self.senders += 1
        try:
            await self._send_or_fail([call])
        finally:
            with self.lock:
                self.senders -= 1
                needs_sender = self._reserve_sender()
            if needs_sender:
                self._start_sender()
        return True

    def _reserve_sender(self) -> bool:
        """Call it with the lock held. If it returns True, call `_start_sender` after releasing the lock."""
        if self._sender_is_starting or self.senders >= self.max_senders or not self.queue:
            return False
        self._sender_is_starting = True
        self.senders += 1
        return True

    def _start_sender(self) -> None:
        try:
            self.pool.runtime.spawn(self._run_sender)
        except RuntimeError:  # No thread could be started. The next call tries again.
            with self.lock:
                self._sender_is_starting = False
                self.senders -= 1
            raise

    async def _run_sender(self) -> None:
        first = True
        while True:
            with self.lock:
                if first:
                    self._sender_is_starting = first = False
                calls = self.take()
                if not calls:
                    self.senders -= 1
                    return
                needs_sender = self._reserve_sender()
            try:
                if needs_sender:
                    self._start_sender()
                await self._send_or_fail(calls)
            except BaseException as error:
                # Usually the event loop is cancelling all of its tasks. Any caller that remains will retry.
                with self.lock:
                    self.senders -= 1
                    while self.queue:
                        calls.append(self.queue.popleft())
                _fail(calls, Unavailable(f"The request was interrupted by {error!r}."))
                if isinstance(error, Exception):
                    return
                raise

    async def _send_or_fail(self, calls: list[Call]) -> None:
        try:
            await self.send(calls)
        except OrbitError as error:
            _fail(calls, error)


def _fail(calls: list[Call], error: OrbitError) -> None:
    for call in calls:
        call.promise.resolve(copy(error))
