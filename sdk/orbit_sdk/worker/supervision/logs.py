"""Shows a worker's logs and its application's on standard error, and gives way to any set-up of the application's.

The handler is `logging.lastResort`, which gets only the records that no other handler does. So no line is doubled, and
`basicConfig` still works, which it would not if the root logger had a handler.
"""

import logging
import os
import sys
from functools import cache, wraps
from typing import Any

from msgspec import Struct

from orbit_sdk.app import App
from orbit_sdk.handlers.context import CURRENT_TASK
from orbit_sdk.loading import load_app
from orbit_sdk.logs import Formatter, LogFormat, LogLevel

# Below a warning they log each frame, with the token and tasks' inputs, and each change of a file.
_QUIET_LIBRARIES = ("trio-websocket", "watchfiles")


class _DefaultLevel(int):
    """A level that nobody chose. Its type tells it from the same level set by the application."""


class LogSettings(Struct, frozen=True):
    """Without a `level`, it is INFO until the application sets up the root logger."""

    level: LogLevel | None = None
    format: LogFormat = "text"


def set_up_logging(settings: LogSettings) -> None:
    _hook_logging()
    logging.lastResort = handler = logging.StreamHandler()
    handler.setFormatter(Formatter(settings.format == "json", os.getpid()))
    if not logging.root.handlers and logging.root.level == logging.WARNING:
        logging.root.setLevel(_DefaultLevel(logging.INFO))
    _override_application(settings)


def load_app_with_logging(target: str, settings: LogSettings) -> App:
    set_up_logging(settings)
    app = load_app(target)
    _override_application(settings)
    return app


def _override_application(settings: LogSettings) -> None:
    if settings.level is not None:
        logging.root.setLevel(settings.level.upper())
    # By default `dictConfig` disables every logger that exists, and failures would pass in silence.
    logging.getLogger("orbit.worker").disabled = False


@cache
def _hook_logging() -> None:
    make_record, add_handler, basic_config = logging.Logger.makeRecord, logging.root.addHandler, logging.basicConfig

    def make_record_with_task(*args: Any, **kwargs: Any) -> logging.LogRecord:
        """A record factory cannot do this: `extra={"task_id": ...}` would then raise."""
        record = make_record(*args, **kwargs)
        if (task := CURRENT_TASK.get(None)) is not None:
            vars(record).setdefault("task_id", task.id)
            vars(record).setdefault("handler", task.grant.handler)
        return record

    def add_root_handler(hdlr: logging.Handler) -> None:
        if isinstance(logging.root.level, _DefaultLevel):
            logging.root.setLevel(logging.WARNING)
        add_handler(hdlr)

    @wraps(basic_config)
    def basic_config_if_asked(**kwargs: Any) -> None:
        """`logging.info` and its like call it by themselves, which is no set-up of the application's."""
        if sys._getframe(1).f_globals is not vars(logging):
            basic_config(**kwargs)

    logging.Logger.makeRecord = make_record_with_task  # type: ignore[method-assign]
    logging.root.addHandler = add_root_handler  # type: ignore[method-assign]
    logging.basicConfig = basic_config_if_asked
    for name in _QUIET_LIBRARIES:
        logging.getLogger(name).setLevel(logging.WARNING)
