"""Idempotency keys for calls that bring none."""

import os
import threading
from time import time_ns

from orbit_sdk.wire.common import GENERATED_KEY_PREFIX


class _Keys:
    """Keys rise strictly within a process, and a random suffix tells processes apart."""

    def __init__(self) -> None:
        self._next = 0
        self.reseed()

    def reseed(self) -> None:
        self._lock = threading.Lock()
        self._template = f"{GENERATED_KEY_PREFIX}%014x{os.urandom(10).hex()}"

    def take(self, count: int) -> list[str]:
        with self._lock:
            first = max(self._next, time_ns() // 1000)
            self._next = first + count
        template = self._template
        return [template % micros for micros in range(first, first + count)]


_keys = _Keys()
new_keys = _keys.take
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keys.reseed)


def key_or_new(key: str | None) -> str:
    return new_keys(1)[0] if key is None else key
