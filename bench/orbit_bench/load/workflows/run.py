"""What every mode shares: its common flags, a client, a worker, a deadline, the failed checks and the report."""

import json
import re
import secrets
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from orbit_bench.load.flags import Milliseconds, flag, queue_flag, url_flag
from orbit_bench.load.workflows.worker import RecordingWorker
from orbit_sdk import Client, CredentialsError, OrbitError, WorkflowHandle
from orbit_sdk.wire.definitions import DefinitionView
from orbit_sdk.wire.tasks import Safety

Figures = dict[str, object]


def ref(*path: str) -> dict[str, Sequence[str]]:
    return {"$ref": path}


class Run:
    def __init__(self, client: Client, capacity: int, safety: Safety, run_timeout_ms: int, node_pid: int | None):
        self.client, self.capacity, self.safety = client, capacity, safety
        self.name = f"load.workflow.{secrets.token_hex(16)}"
        self.worker = RecordingWorker(self.name, client.credentials, capacity, safety)
        self.errors: Counter[str] = Counter()
        self._run_timeout_ms, self.node_pid = run_timeout_ms, node_pid
        self._deadline = time.monotonic() + run_timeout_ms / 1000

    @property
    def remaining(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def job(self, handler: str = "step") -> dict[str, object]:
        """The fields of a step that name one of the worker's handlers."""
        return {
            "handler": f"{self.name}.{handler}",
            "queue_id": self.client.queue_id,
            "policy": {"safety": self.safety},
        }

    def publish(self, steps: Mapping[str, object], output: object = None, suffix: str = "") -> DefinitionView:
        """Instances that a run leaves behind end at their own deadline."""
        limit = self._run_timeout_ms
        return self.client.publish({"name": self.name + suffix, "steps": steps, "output": output, "timeout_ms": limit})

    def start(self, inputs: Iterable[object]) -> list[WorkflowHandle[Any]]:
        return self.client.start_many(self.name, inputs)

    def require(self, error_class: str, checks: Iterable[bool]) -> None:
        self.errors.update(error_class for passed in checks if not passed)

    def node_mb(self) -> float:
        """The node's resident memory."""
        [kibibytes] = re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{self.node_pid}/status").read_text())
        return round(int(kibibytes) * 1024 / 1e6, 1)


def mode(measure: Callable[..., Figures]) -> click.Command:
    """Makes `measure` a subcommand, with the flags and the report that every mode has."""

    @click.command()
    @flag("capacity", click.IntRange(1, 5000), 500, "Handlers at a time in the run's worker.")
    @flag("safety", click.Choice(get_args(Safety)), "RECONCILE_ONLY", "Of the tasks.")
    @flag("run-timeout", Milliseconds("1s", "1h"), "10m", "For the whole run, and for each instance: 1s to 1h.")
    @flag("node-pid", click.IntRange(1), None, "A node on this Linux machine, whose memory is to be reported.")
    @url_flag
    @queue_flag
    @wraps(measure)
    def command(
        capacity: int,
        safety: Safety,
        run_timeout_ms: int,
        node_pid: int | None,
        url: str | None,
        queue: str | None,
        **own: Any,
    ) -> None:
        if node_pid is not None and not Path(f"/proc/{node_pid}").exists():
            raise click.UsageError(f"-node-pid {node_pid} is not in /proc: give the node's process id.")
        try:
            client = Client(url, queue_id=queue)
        except CredentialsError as error:
            raise click.UsageError(str(error)) from None
        run, figures = Run(client, capacity, safety, run_timeout_ms, node_pid), {}
        with client, closing(run.worker):
            try:
                figures = measure(run, **own)
            except OrbitError as error:
                click.echo(f"{error.code}: {json.dumps(error.message, ensure_ascii=False)[1:-1]}", err=True)
                run.errors[error.code] += 1
        report = {
            "complete": not run.errors,
            "mode": command.name,
            "definition": run.name,
            "settings": {"capacity": capacity, "safety": safety, **own},
            "errors": run.errors,
        }
        click.echo(msgspec.json.encode(report | figures))
        sys.exit(1 if run.errors else 0)

    return command
