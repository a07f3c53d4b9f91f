"""What the supervisor and its worker processes tell each other."""

from msgspec import Struct

from orbit_sdk.worker.protocol.machine import LastReports
from orbit_sdk.worker.running.limits import Limits
from orbit_sdk.worker.supervision.logs import LogSettings

# What a recycling process sends if its last tasks take a while, so that its successor need not wait for them.
START_SUCCESSOR = b"s"


class Settings(Struct, frozen=True):
    """Sent as an argument, so it holds no token: each process reads its own credentials."""

    target: str
    capacity: int
    queues: tuple[str, ...]
    grace: float
    reload: bool
    limits: Limits
    logs: LogSettings
    path: list[str]


class ExitSummary(Struct, frozen=True):
    """What a worker process writes to a file as it exits, for the supervisor to read.

    `setup_error` is one that no restart will mend. `replace` means that it ended itself to stop a handler, and
    `recycled` that it reached a limit. Neither counts as a crash.
    """

    last_reports: LastReports | None = None
    setup_error: str | None = None
    replace: bool = False
    recycled: bool = False
