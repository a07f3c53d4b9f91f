"""Runs a supervised worker from Python, as the `orbit worker` command does."""

import os
import sys
from collections.abc import AsyncIterator, Sequence

import msgspec
import trio

from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.logs import LogFormat, LogLevel
from orbit_sdk.worker.running.limits import Limits, parse_size
from orbit_sdk.worker.supervision.logs import LogSettings, set_up_logging
from orbit_sdk.worker.supervision.messages import Settings
from orbit_sdk.worker.supervision.supervisor import Supervisor
from orbit_sdk.worker.worker import DEFAULT_CAPACITY, WorkerError, check_capacity

MAX_PROCESSES = 256


def run_worker(
    target: str,
    *,
    capacity: int = DEFAULT_CAPACITY,
    processes: int = 1,
    queues: Sequence[str] = (),
    grace: Duration = 30.0,
    reload: bool = False,
    max_tasks: int | None = None,
    max_memory: int | str | None = None,
    log_level: LogLevel | None = None,
    log_format: LogFormat = "text",
) -> None:
    """Serves `MODULE:APP` until SIGTERM or Ctrl-C. Call it on the main thread. `max_memory` is bytes, or like "500MB".

    Each worker process is a new interpreter, with this one's environment and import path. Raises `ValueError` for a
    wrong option, and `WorkerError` if the worker cannot run.
    """
    if sys.platform == "win32":
        raise WorkerError("A supervised worker needs Linux or macOS: on Windows, run it under WSL")
    check_capacity(capacity)
    if not 1 <= processes <= MAX_PROCESSES:
        raise ValueError(f"processes must be from 1 to {MAX_PROCESSES}, not {processes}")
    limits = Limits(max_tasks, parse_size(max_memory) if isinstance(max_memory, str) else max_memory)
    logs = msgspec.convert({"level": log_level, "format": log_format}, LogSettings)
    queues = (queues,) if isinstance(queues, str) else tuple(queues)
    path = [os.path.abspath(entry) for entry in sys.path]
    settings = Settings(target, capacity, queues, to_ms(grace, "grace") / 1000, reload, limits, logs, path)
    set_up_logging(logs)
    trio.run(Supervisor(settings, processes, _code_changes() if reload else None).run)


def _code_changes() -> AsyncIterator[object]:
    import watchfiles  # Only a reload pays for this import.

    return watchfiles.awatch(os.getcwd(), watch_filter=watchfiles.PythonFilter(), ignore_permission_denied=True)
