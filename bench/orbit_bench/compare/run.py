"""One system on one workload: a fresh server, its workers and one producer, in a network with only loopback."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import msgspec

from orbit_bench.compare.catalogue import SYSTEMS, Settings
from orbit_bench.compare.servers import PORTS, SERVERS, RunDeployment

Measurement = dict[str, Any]


class Run(msgspec.Struct, frozen=True):
    system: str
    workload: str
    size: int
    settings: Settings
    timeout: float
    home: str
    drivers: str
    python: str
    programs: str


def measure(run: Run) -> Measurement:
    """Raises `subprocess.CalledProcessError`, after the run has shown its logs."""
    # Restate looks for updates at start even with telemetry off. From this namespace nothing can leave.
    as_user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    isolated = ["unshare", *as_user, "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*isolated, sys.executable, "-m", "orbit_bench.compare.run", msgspec.json.encode(run).decode()]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            output = child.communicate()[0]
        finally:
            child.wait()  # After an interrupt it still has servers to stop.
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, f"{run.system} {run.workload}")
    measurement: Measurement = json.loads(output)
    return measurement


def _perform(run: Run, deployment: RunDeployment) -> str:
    system = SYSTEMS[run.system]
    driver = [run.python, Path(run.drivers, f"peer_{system.driver}.py")]
    report = deployment.root / "report.json"
    peer_run = {"workload": run.workload, "n": run.size, "tune": run.settings, "ports": PORTS, "report": str(report)}
    deployment.env.update(PYTHONPATH=run.drivers, PEER_RUN=json.dumps(peer_run))
    SERVERS[system.server](deployment)
    if system.server == "postgres":
        deployment.run_to_end(deployment.process("schema", *driver, "schema"))
    # Restate's workers share one port, so its driver forks them itself.
    workers = 1 if system.driver == "restate" else int(run.settings["workers"])
    for index in range(0 if run.settings.get("direct") else workers):
        deployment.start_as("worker", deployment.process(f"worker-{index}", *driver, "worker", index))
    deployment.env["PEER_RUN"] = json.dumps({**peer_run, "pids": deployment.pids})
    deployment.run_to_end(deployment.process("producer", *driver, "produce"), run.timeout)
    return report.read_text()


def _main(run: Run) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="run-", dir=run.home) as folder,
        RunDeployment(Path(folder), Path(run.programs), run.settings) as deployment,
    ):
        try:
            print(_perform(run, deployment))
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            for process in deployment.processes:
                print(f"--- {process.log_path.name}\n{process.log[-3000:]}", file=sys.stderr)
            sys.exit(str(error))


if __name__ == "__main__":
    _main(msgspec.json.decode(sys.argv[1], type=Run))
