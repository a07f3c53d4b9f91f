"""How long a try to connect may take, and how long to pause before the next. Both shrink while a lease is at stake."""

from orbit_sdk.worker.protocol.lease import Lease

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.5
_CONNECT_TIMEOUT = 5.0
_LARGEST_TIMEOUT_FACTOR = 3


class ReconnectBackoff:
    def __init__(self, lease: Lease, nodes: int) -> None:
        self._lease, self._nodes = lease, nodes
        self._pause = _FIRST_PAUSE
        self._began = self._deadline = 0.0
        self._timeouts_in_a_row = 0

    def begin_try(self, now: float) -> float:
        """Returns when to give up waiting for a welcome."""
        timeout = _CONNECT_TIMEOUT
        if now < self._lease.stop_at:  # A node that does not answer must leave time to try another.
            timeout = min(timeout, max(0.3, self._lease.length / 12))
        # If none answers, they may be busy with a crowd of workers, and giving up at the same pace would keep them so.
        timeout *= min(1 + self._timeouts_in_a_row // self._nodes, _LARGEST_TIMEOUT_FACTOR)
        self._began, self._deadline = now, now + timeout
        return self._deadline

    def end_try(self, now: float, welcomed: bool, jitter: float) -> float:
        """Returns the pause. It doubles with each round of the nodes, and time spent connected is taken off it."""
        lease, lasted = self._lease, now - self._began
        self._timeouts_in_a_row = self._timeouts_in_a_row + 1 if not welcomed and now >= self._deadline else 0
        pause = max(_FIRST_PAUSE, self._pause - lasted) if welcomed else self._pause
        longest = min(_LONGEST_PAUSE, lease.length / 12) if now < lease.ends_at else _LONGEST_PAUSE
        self._pause = min(pause * 2 ** (1 / self._nodes), longest)
        already_waited = lasted if not welcomed and now < lease.stop_at else 0
        return max(0, pause * (0.3 + 0.7 * jitter) - already_waited)
