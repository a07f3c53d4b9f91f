"""When to restart a process that has died, and how to stop one. The supervisor of nodes uses these too."""

import logging
from collections import deque

import trio

log = logging.getLogger("orbit.worker")

RESTART_BUDGET = 10
RESTART_WINDOW = 60.0
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0


class Restarts:
    """The recent crashes of one process and its successors."""

    def __init__(self) -> None:
        self._crashes: deque[float] = deque()

    def pause_after_crash(self, now: float) -> float | None:
        """None means that the budget is spent."""
        self._crashes.append(now)
        while self._crashes[0] < now - RESTART_WINDOW:
            self._crashes.popleft()
        if len(self._crashes) > RESTART_BUDGET:
            return None
        return min(_FIRST_PAUSE * 2.0 ** (len(self._crashes) - 1), _LONGEST_PAUSE)


def describe_exit(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


async def stop_when(wanted: trio.Event, child: trio.Process, seconds: float) -> None:
    """Sends SIGTERM, and SIGKILL that much later. Cancel it once the process has exited."""
    await wanted.wait()
    child.terminate()
    await trio.sleep(seconds)
    log.warning("Process %d has outlived its grace period: killing it", child.pid)
    child.kill()
