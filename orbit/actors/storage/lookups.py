"""Merges look-ups by key: one query is in flight for a table while the keys for the next gather."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from orbit.actors.runtime.promise import Promise
from orbit.actors.runtime.scheduler import Scheduler
from orbit.store.table import Table

# The rows by key, and the keys that were not looked up because the answer was large enough.
Found = tuple[dict[str, Any], set[str]]

MERGED_KEYS = 1000


class Lookups:
    def __init__(self, scheduler: Scheduler, fetch: Callable[[Table[Any], list[str]], Promise[Found]]) -> None:
        self._scheduler, self._fetch = scheduler, fetch
        self._waiting: dict[Table[Any], deque[tuple[list[str], Promise[Found], bool]]] = {}

    def find(self, table: Table[Any], keys: Sequence[str], alone: bool) -> Promise[Found]:
        """The query starts after this call. Unless it is `alone`, its answer has other callers' keys too."""
        groups = self._waiting.get(table)
        if groups is None:
            groups = self._waiting[table] = deque()
            self._scheduler.call_soon(partial(self._send, table))
        if alone or not groups or groups[-1][2] or len(groups[-1][0]) + len(keys) > MERGED_KEYS:
            groups.append(([], Promise(), alone))
        groups[-1][0].extend(keys)
        return groups[-1][1]

    def _send(self, table: Table[Any]) -> None:
        if not self._waiting[table]:
            del self._waiting[table]
            return
        keys, answer, _ = self._waiting[table].popleft()
        found = self._fetch(table, keys)

        def pass_on() -> None:
            answer.settle(None if found.error else found.get(), found.error)
            self._scheduler.call_soon(partial(self._send, table))

        found.when_done(pass_on)
