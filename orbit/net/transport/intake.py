"""Counts what all of a node's connections hold."""

from orbit.domain import memory

MAX_CONNECTIONS = 10_000
MAX_WORKERS = MAX_CONNECTIONS - 1000  # Workers stay connected, so they could shut out callers and probes for good.


class Intake:
    LIMIT = memory.REQUESTS

    def __init__(self) -> None:
        self.used = 0  # Of requests that have been read, and not yet answered
        self.unsent = 0  # Of large replies that their callers have not taken
        self.reported = 0  # Of workers' large frames that are not committed yet
        self.workers = 0  # Connections of workers, of any namespace, served here or forwarded
