"""An asyncio loop that runs on Trio's thread, a little at a time, so that aiomysql needs no thread of its own."""

import asyncio
import math
import selectors
import time
from collections.abc import Callable
from typing import Any

import trio

SLICE_SECONDS = 0.002


class _Selector(selectors.DefaultSelector):
    """It never waits. Where the loop would, or has had its slice, it stops the loop and keeps when to go on."""

    def __init__(self, stop: Callable[[], None]) -> None:
        super().__init__()
        self._stop = stop
        self.slice_ends = 0.0
        self.wait = math.inf

    def select(self, timeout: float | None = None) -> list[Any]:
        events = super().select(0)
        if is_idle := not events and timeout != 0:
            self.wait = math.inf if timeout is None else timeout
        if is_idle or time.monotonic() > self.slice_ends:
            self._stop()
        return events


class GuestLoop:
    """Trio watches the loop's selector, which is readable whenever one of its sockets is."""

    def __init__(self, after_waking: Callable[[], None]) -> None:
        self._after_waking = after_waking
        self._selector = _Selector(lambda: self.loop.stop())
        self.loop: asyncio.AbstractEventLoop = asyncio.SelectorEventLoop(self._selector)
        self._waiting = trio.CancelScope()
        self._closed = False
        trio.lowlevel.spawn_system_task(self._watch)

    def run_ready(self) -> None:
        """Runs the loop until it would have to wait. Call it after giving the loop work."""
        selector = self._selector
        selector.wait, selector.slice_ends = 0, time.monotonic() + SLICE_SECONDS
        self.loop.run_forever()
        if (resume_at := trio.current_time() + selector.wait) < self._waiting.deadline:
            self._waiting.deadline = resume_at

    def close(self) -> None:
        self._closed = True
        self._waiting.cancel()

    async def _watch(self) -> None:
        try:
            while not self._closed:
                with trio.CancelScope() as self._waiting:
                    while True:
                        self.run_ready()
                        self._after_waking()
                        await trio.lowlevel.wait_readable(self._selector.fileno())
        finally:
            self.run_ready()  # Lets cancelled tasks end, and transports close their sockets.
            self.loop.close()
