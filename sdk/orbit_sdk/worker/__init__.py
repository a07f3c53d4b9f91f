"""Runs an app's handlers for a node. `run_worker` supervises it in processes; `Worker` embeds it under Trio.

`worker.py` joins `protocol`, which decides, to `connection`, which moves frames, and `running`, which calls handlers.
"""

from orbit_sdk.worker.running.invoke import invoke, invoke_blocking
from orbit_sdk.worker.supervision.run import run_worker
from orbit_sdk.worker.worker import HandlerStuck, Worker, WorkerError, WorkerStats

__all__ = ["HandlerStuck", "Worker", "WorkerError", "WorkerStats", "invoke", "invoke_blocking", "run_worker"]
