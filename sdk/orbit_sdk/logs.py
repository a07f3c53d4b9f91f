"""Log lines as text or JSON, with the ids of the request, task or instance that they concern."""

import json
import logging
from datetime import UTC, datetime
from typing import Literal

LogLevel = Literal["debug", "info", "warning", "error"]
LogFormat = Literal["text", "json"]

IDS = ("request_id", "task_id", "handler", "workflow_id")


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool, process: int | None = None) -> None:
        super().__init__()
        self._as_json = as_json
        self._source = {} if process is None else {"process": process}

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        ids = self._source | {name: getattr(record, name) for name in IDS if hasattr(record, name)}
        raised = self.formatException(record.exc_info) if record.exc_info else record.exc_text
        traceback = "\n".join(filter(None, [raised, record.stack_info]))
        if self._as_json:
            fields = {"time": time, "level": record.levelname, "logger": record.name, "message": record.getMessage()}
            return json.dumps({**fields, **ids, **({"traceback": traceback} if traceback else {})}, default=str)
        line = " ".join([time, record.levelname, record.getMessage(), *(f"{name}={ids[name]}" for name in ids)])
        return "\n  ".join(map(_printable, [line, *traceback.splitlines()]))


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
