"""Lets the small submits or starts that arrive together share one turn, which costs several times what an item does."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from orbit.actors.runtime.promise import Promise
from orbit.actors.runtime.scheduler import Scheduler

SMALL_REQUEST_BYTES = 16 << 10
MOST_ITEMS = 64

Admit = Callable[[tuple[Any, ...]], Promise[list[Any]]]


class Merger:
    """No request waits for another: they are passed on before the actors next run."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._open: dict[Hashable, tuple[list[Any], Promise[list[Any]]]] = {}

    async def admit(self, alike: Hashable, items: tuple[Any, ...], size: int, admit: Admit) -> list[Any]:
        """Requests that are `alike` may use each other's `admit`. Gives a result for each of `items`."""
        if size > SMALL_REQUEST_BYTES or len(items) > MOST_ITEMS:
            return await admit(items)
        merged = self._open.get(alike)
        if merged is None or len(merged[0]) > MOST_ITEMS:
            merged = self._open[alike] = [], Promise()
            self._scheduler.call_soon(partial(self._pass_on, alike, *merged, admit))
        start = len(merged[0])
        merged[0].extend(items)
        return (await merged[1])[start : start + len(items)]

    def _pass_on(self, alike: Hashable, items: list[Any], results: Promise[list[Any]], admit: Admit) -> None:
        self._open.pop(alike, None)
        answer = admit(tuple(items))
        answer.when_done(lambda: results.settle(None if answer.error else answer.get(), answer.error))
