"""Log lines for a node, as text or JSON, with the ids of the request, task or instance that they concern."""

import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

IDS = ("request_id", "task_id", "workflow_id")


def log_options(command: F) -> F:
    level = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
    command = click.option("--log-level", type=level, default="info", show_default=True)(command)
    return click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)(command)


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool, process: int | None = None) -> None:
        super().__init__()
        self._as_json = as_json
        self._source = {} if process is None else {"process": process}

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        ids = self._source | {name: getattr(record, name) for name in IDS if hasattr(record, name)}
        traceback = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            fields = {"time": time, "level": record.levelname, "logger": record.name, "message": record.getMessage()}
            return json.dumps({**fields, **ids, **({"traceback": traceback} if traceback else {})})
        line = " ".join([time, record.levelname, record.getMessage(), *(f"{name}={ids[name]}" for name in ids)])
        return "\n  ".join(map(_printable, [line, *traceback.splitlines()]))


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def configure_logging(log_format: str, level: str, process: int | None = None) -> None:
    """`process` is the number of a supervised process."""
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(log_format == "json", process))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("orbit").setLevel(level.upper())
