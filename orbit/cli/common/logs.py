"""The logging of a node or a relay."""

import logging

from orbit_sdk.cli.options import log_options as log_options
from orbit_sdk.logs import Formatter


def configure_logging(log_format: str, level: str, process: int | None = None) -> None:
    """`process` is the number of a supervised process."""
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(log_format == "json", process))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("orbit").setLevel(level.upper())
