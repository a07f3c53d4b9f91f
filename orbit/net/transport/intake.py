"""Counts what all of a node's connections hold in memory."""

from orbit.domain import memory


class Intake:
    LIMIT = memory.REQUESTS

    def __init__(self) -> None:
        self.used = 0  # Of requests that have been read, and not yet answered
        self.unsent = 0  # Of large replies that their callers have not taken
        self.reported = 0  # Of workers' large frames that are not committed yet
