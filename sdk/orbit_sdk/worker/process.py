"""What the supervisor and its worker processes tell each other."""

import logging

from msgspec import Struct

from orbit_sdk.worker.runtime import Estate


class Settings(Struct, frozen=True):
    """Sent as an argument, so it holds no token: each process reads its own credentials."""

    target: str
    capacity: int
    queues: tuple[str, ...]
    grace: float
    reload: bool = False


class Farewell(Struct, frozen=True):
    """A process's last words. `mistake` is one that no restart will mend; `replace` is an exit that is no crash."""

    estate: Estate | None = None
    mistake: str | None = None
    replace: bool = False


def log_to_stderr() -> None:
    """Does nothing if the application has set up logging itself."""
    if not logging.getLogger().handlers:
        logging.basicConfig(format="%(asctime)s %(levelname)s [%(process)d] %(message)s")
        logging.getLogger("orbit").setLevel(logging.INFO)
