"""Waiting for a condition, in place of sleeping for a guessed time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def eventually(probe: Callable[[], T | None], timeout: float = 60, *, what: str = "") -> T:
    """Call `probe` until it returns something true, and return that. A failed assertion counts as "not yet"."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        failure = None
        try:
            if value := probe():
                return value
        except AssertionError as error:
            failure = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s in vain for {what or probe}") from failure
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
