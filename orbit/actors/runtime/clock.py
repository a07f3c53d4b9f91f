"""Wall time that never goes back, in Unix microseconds."""

from collections.abc import Callable


class Clock:
    def __init__(self, source: Callable[[], int], reading: int) -> None:
        """Shows `reading` now, and advances as `source` does."""
        self._source = source
        self._offset = reading - source()
        self._latest = reading

    def now(self) -> int:
        reading = self._source() + self._offset
        if reading > self._latest:
            self._latest = reading
        return self._latest

    def adjust(self, correction: int) -> None:
        """After a negative correction the clock stands still until it has caught up."""
        self._offset += correction
