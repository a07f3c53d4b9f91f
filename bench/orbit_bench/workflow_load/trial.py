"""What every mode shares: names of its own, a client, a worker, a deadline, and the checks that failed."""

import re
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from orbit_bench.workflow_load.crew import Crew
from orbit_sdk import Client, WorkflowHandle
from orbit_sdk.wire.definitions import DefinitionView
from orbit_sdk.wire.tasks import Safety


def ref(*path: str) -> dict[str, Sequence[str]]:
    return {"$ref": path}


class Trial:
    def __init__(self, client: Client, capacity: int, safety: Safety, run_timeout_ms: int, node_pid: int | None):
        self.client, self.capacity, self.safety = client, capacity, safety
        self.name = f"load.workflow.{secrets.token_hex(16)}"
        self.crew = Crew(self.name, client.credentials, capacity, safety)
        self.errors: Counter[str] = Counter()
        self._run_timeout_ms, self._node_pid = run_timeout_ms, node_pid
        self._deadline = time.monotonic() + run_timeout_ms / 1000

    @property
    def remaining(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def job(self, handler: str = "step") -> dict[str, object]:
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

    def require(self, error_class: str, verdicts: Iterable[bool]) -> None:
        self.errors.update(error_class for verdict in verdicts if not verdict)

    def node_mb(self) -> float | None:
        """The node's resident memory."""
        if self._node_pid is None:
            return None
        [kibibytes] = re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{self._node_pid}/status").read_text())
        return round(int(kibibytes) * 1024 / 1e6, 1)
