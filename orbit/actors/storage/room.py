"""Bounds the bytes that have been read for workers or callers, and have not left yet."""

from collections import Counter, deque
from collections.abc import Callable

from orbit.actors.runtime.promise import Promise

PARTS = 8


class Room:
    """A taker gets one part of it, so a slow one does not stop the others. Those who wait take turns.

    What is too large to fit goes through alone.
    """

    def __init__(self, size: Callable[[], int]) -> None:
        self._size, self._used = size, 0
        self._taken: Counter[object] = Counter()
        self._waiting: dict[object, deque[tuple[int, Promise[None]]]] = {}
        self._turns: dict[object, None] = {}  # Those who wait for the whole, and not for their own part

    def take(self, taker: object, size: int) -> bool:
        """Gives False, and takes nothing, if it would have to wait."""
        if self._turns or taker in self._waiting or not (self._fits_part(taker, size) and self._fits(size)):
            return False
        self._add(taker, size)
        return True

    def take_in_turn(self, taker: object, size: int) -> Promise[None]:
        taken = Promise[None]()
        self._waiting.setdefault(taker, deque()).append((size, taken))
        self._serve(taker)
        return taken

    def give_back(self, taker: object, size: int) -> None:
        self._add(taker, -size)
        self._serve(taker)

    def _serve(self, changed: object) -> None:
        self._line_up(changed)
        while self._turns:
            taker = next(iter(self._turns))
            waiting = self._waiting[taker]
            if not self._fits(waiting[0][0]):
                return
            size, taken = waiting.popleft()
            del self._turns[taker]
            if not waiting:
                del self._waiting[taker]
            self._add(taker, size)
            self._line_up(taker)
            taken.set()

    def _line_up(self, taker: object) -> None:
        if (waiting := self._waiting.get(taker)) and self._fits_part(taker, waiting[0][0]):
            self._turns[taker] = None

    def _fits(self, size: int) -> bool:
        return not self._used or self._used + size <= self._size()

    def _fits_part(self, taker: object, size: int) -> bool:
        return taker not in self._taken or self._taken[taker] + size <= self._size() // PARTS

    def _add(self, taker: object, size: int) -> None:
        self._used += size
        self._taken[taker] += size
        if not self._taken[taker]:
            del self._taken[taker]
