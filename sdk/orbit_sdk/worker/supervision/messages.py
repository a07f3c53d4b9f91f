"""What the supervisor and its worker processes tell each other."""

import logging

from msgspec import Struct

from orbit_sdk.worker.protocol.machine import LastReports


class Settings(Struct, frozen=True):
    """Sent as an argument, so it holds no token: each process reads its own credentials."""

    target: str
    capacity: int
    queues: tuple[str, ...]
    grace: float
    reload: bool = False


class ExitSummary(Struct, frozen=True):
    """What a worker process writes to a file as it exits, for the supervisor to read.

    `setup_error` is one that no restart will mend. `replace` means that it ended itself to stop a handler, which does
    not count as a crash.
    """

    last_reports: LastReports | None = None
    setup_error: str | None = None
    replace: bool = False


def log_to_stderr() -> None:
    """Gives way to the application's own logging, even if a resource or a handler sets that up later."""
    logging.lastResort = handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s [%(process)d] %(message)s"))
    orbit = logging.getLogger("orbit")
    if not logging.getLogger().handlers and orbit.level == logging.NOTSET:
        orbit.setLevel(logging.INFO)
