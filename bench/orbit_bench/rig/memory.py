"""The peak memory of nodes, sampled in the background."""

import threading
import time
from collections.abc import Callable
from typing import Self


class MemorySampler:
    """Calls `read` every `interval` seconds while it is open."""

    def __init__(self, read: Callable[[], float], interval: float = 0.25) -> None:
        self._read, self._interval = read, interval
        self._samples: list[tuple[float, float]] = []
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        self._sample()
        threading.Thread(target=self._keep_sampling, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def peak(self, since: float = 0) -> float:
        """The highest sample from the monotonic time `since` until now."""
        self._sample()
        return max(memory for at, memory in self._samples[:] if at >= since)

    def _keep_sampling(self) -> None:
        while not self._closed.wait(self._interval):
            self._sample()

    def _sample(self) -> None:
        self._samples.append((time.monotonic(), self._read()))
