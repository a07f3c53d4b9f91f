"""What `Drives` takes from its process. A simulation gives its own, so that a run can be repeated."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextvars import Context
from typing import Any, NamedTuple

from orbit_sdk.code import fingerprints


class Surroundings(NamedTuple):
    """Times are in seconds. `call_later` gives the function that cancels the call."""

    now: Callable[[], float]
    entropy: Callable[[int], bytes]
    call_later: Callable[[float, Callable[[], object]], Callable[[], object]]
    build_of: Callable[[Iterable[Any]], str]


def _on_a_thread(seconds: float, act: Callable[[], object]) -> Callable[[], object]:
    timer = threading.Timer(seconds, act)
    timer.daemon = True
    Context().run(timer.start)
    return timer.cancel


REAL = Surroundings(time.monotonic, os.urandom, _on_a_thread, fingerprints.of_build)
