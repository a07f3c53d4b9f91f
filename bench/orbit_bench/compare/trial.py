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
from orbit_bench.compare.servers import PORTS, SERVERS, Stage

Measurement = dict[str, Any]


class Trial(msgspec.Struct, frozen=True):
    system: str
    workload: str
    size: int
    settings: Settings
    timeout: float
    home: str
    drivers: str
    python: str
    programs: str


def measure(trial: Trial) -> Measurement:
    """Raises `subprocess.CalledProcessError`, after the trial has shown its logs."""
    # Restate looks for updates at start even with telemetry off. From this namespace nothing can leave.
    as_user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    isolated = ["unshare", *as_user, "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*isolated, sys.executable, "-m", "orbit_bench.compare.trial", msgspec.json.encode(trial).decode()]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            output = child.communicate()[0]
        finally:
            child.wait()  # After an interrupt it still has servers to stop.
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, f"{trial.system} {trial.workload}")
    measurement: Measurement = json.loads(output)
    return measurement


def _perform(trial: Trial, stage: Stage) -> str:
    system = SYSTEMS[trial.system]
    driver = [trial.python, Path(trial.drivers, f"peer_{system.driver}.py")]
    report = stage.folder / "report.json"
    run = {"workload": trial.workload, "n": trial.size, "tune": trial.settings, "ports": PORTS, "report": str(report)}
    stage.env.update(PYTHONPATH=trial.drivers, PEER_RUN=json.dumps(run))
    SERVERS[system.server](stage)
    if system.server == "postgres":
        stage.finish(stage.process("schema", *driver, "schema"))
    # Restate's workers share one port, so its driver forks them itself.
    workers = 1 if system.driver == "restate" else int(trial.settings["workers"])
    for index in range(0 if trial.settings.get("direct") else workers):
        stage.start("worker", stage.process(f"worker-{index}", *driver, "worker", index))
    stage.env["PEER_RUN"] = json.dumps({**run, "pids": stage.pids})
    stage.finish(stage.process("producer", *driver, "produce"), trial.timeout)
    return report.read_text()


def _main(trial: Trial) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="run-", dir=trial.home) as folder,
        Stage(Path(folder), Path(trial.programs), trial.settings) as stage,
    ):
        try:
            print(_perform(trial, stage))
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            for log in sorted(stage.folder.glob("*.log")):
                print(f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}", file=sys.stderr)
            sys.exit(str(error))


if __name__ == "__main__":
    _main(msgspec.json.decode(sys.argv[1], type=Trial))
