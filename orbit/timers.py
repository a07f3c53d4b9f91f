"""Things that are due at some time, earliest first.

Taking an entry out of the middle of a heap is slow. So one that is cancelled stays where it is, and is dropped when it
reaches the top, or when such entries outnumber the rest. Only the heap's owner can tell which are still live.
"""

from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush
from operator import itemgetter
from typing import Any, TypeVar

E = TypeVar("E", bound=Any)

DEAD_ENTRIES_ALLOWED = 1000


class TimerHeap(list[E]):
    """Entries sort by their time, which is by default their first item."""

    __slots__ = ("_time_of",)

    def __init__(self, time_of: Callable[[Any], int] = itemgetter(0)) -> None:
        self._time_of = time_of

    def add(self, entry: E) -> None:
        heappush(self, entry)

    def next_time(self, is_live: Callable[[E], bool]) -> int | None:
        while self and not is_live(self[0]):
            heappop(self)
        return self._time_of(self[0]) if self else None

    def pop_due(self, now: int, is_live: Callable[[E], bool]) -> E | None:
        while self and self._time_of(self[0]) <= now:
            if is_live(entry := heappop(self)):
                return entry
        return None

    def drop_dead(self, most_live: int, is_live: Callable[[E], bool]) -> None:
        if len(self) > 2 * most_live + DEAD_ENTRIES_ALLOWED:
            self[:] = dict.fromkeys(
                filter(is_live, self)
            )  # An entry that was cancelled and added again is there twice.
            heapify(self)


class WakeTimes:
    """At most one time for each name."""

    def __init__(self) -> None:
        self._times: dict[str, int] = {}
        self._heap: TimerHeap[tuple[int, str]] = TimerHeap()

    def get(self, name: str) -> int | None:
        return self._times.get(name)

    def set(self, name: str, at: int | None) -> None:
        if at is None:
            self._times.pop(name, None)
        elif self._times.get(name) != at:
            self._times[name] = at
            self._heap.add((at, name))
            self._heap.drop_dead(len(self._times), self._is_live)

    def next_time(self) -> int | None:
        return self._heap.next_time(self._is_live)

    def take_due(self, now: int) -> Iterator[str]:
        while due := self._heap.pop_due(now, self._is_live):
            del self._times[due[1]]
            yield due[1]

    def _is_live(self, entry: tuple[int, str]) -> bool:
        return self._times.get(entry[1]) == entry[0]
