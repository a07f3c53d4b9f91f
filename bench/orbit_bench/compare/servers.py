"""How each system's server starts: on empty data, with fsync on."""

import os
import shutil
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path

from orbit_bench.compare.catalogue import Settings
from orbit_bench.rig.deployment import Deployment
from orbit_bench.rig.process import LOOPBACK, Process

# A run has a network of its own, so these are always free.
PORTS = {
    "postgres": 15032,
    "redis": 15079,
    "temporal": 15033,
    "temporal_http": 15034,
    "temporal_metrics": 15035,
    "restate": 15080,
    "restate_admin": 15070,
    "restate_node": 15022,
    "restate_service": 15090,
}


class RunDeployment(Deployment):
    """The processes of one run. `pids` has them by role, so that the driver can report each role's CPU and memory."""

    def __init__(self, root: Path, programs: Path, settings: Settings) -> None:
        super().__init__(root)
        self.programs, self.settings = programs, settings
        self.env = {"HOME": str(root), "DO_NOT_TRACK": "1", "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self.pids: dict[str, list[int]] = {"worker": []}

    def process(self, name: str, *command: object) -> Process:
        return Process(name, command, self.root, self.env)

    def start_as(self, role: str, process: Process) -> Process:
        self.pids.setdefault(role, []).append(self.start(process).pid)
        return process

    def run_to_end(self, process: Process, timeout: float = 60) -> None:
        if self.start(process).wait(timeout):
            raise RuntimeError(f"{process.name} exited with {process.child.returncode}")

    def start_server(self, port: int, program: str, *arguments: object) -> None:
        server = self.start_as("server", self.process("server", self.programs / program, *arguments))
        server.wait_until(lambda: _listening(port), f"open port {port}")


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _orbit(deployment: RunDeployment) -> None:
    node = deployment.dev(deployment.new_database())
    deployment.pids.update(database=[deployment.mysql.pid], server=[node.pid])
    deployment.env.update(node.client_env)


def _postgres(deployment: RunDeployment) -> None:
    data = deployment.root / "data"
    data.mkdir(mode=0o700)
    settings = {
        "listen_addresses": LOOPBACK,
        "port": PORTS["postgres"],
        "unix_socket_directories": "",
        "fsync": "on",
        "synchronous_commit": "on",
        "full_page_writes": "on",
        "jit": "off",
        "shared_buffers": "512MB",
        "max_wal_size": "4GB",
        "max_connections": 200,
        "autovacuum_naptime": 1,
    }
    options = [f"--{name}={value}" for name, value in settings.items()]
    initdb = deployment.process(
        "initdb", deployment.programs / "initdb", "-D", data, "-U", "bench", "-A", "trust", "-E", "UTF8", "--no-locale"
    )
    server = deployment.process("server", deployment.programs / "postgres", "-D", data, *options)
    if os.geteuid() == 0:  # PostgreSQL does not run as root.
        initdb.user = server.user = "nobody"
        deployment.root.chmod(0o755)
        shutil.chown(data, "nobody")
    deployment.run_to_end(initdb)
    deployment.start_as("server", server)
    deployment.callback(server.stop)  # A kill would leave its shared memory behind.
    probe = [str(deployment.programs / "pg_isready"), "-q", "-h", LOOPBACK, "-p", str(PORTS["postgres"]), "-U", "bench"]
    server.wait_until(lambda: subprocess.run(probe).returncode == 0, "accept connections")


def _redis(deployment: RunDeployment) -> None:
    durability = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    deployment.start_server(PORTS["redis"], "redis-server", "--bind", LOOPBACK, "--port", PORTS["redis"], *durability)


def _temporal(deployment: RunDeployment) -> None:
    rate_limits = ["frontend.namespaceRPS"]
    for service in ("frontend", "history", "matching"):
        rate_limits += [f"{service}.rps", f"{service}.persistenceMaxQPS"]
    dynamic = {
        "frontend.enableServerVersionCheck": "false",
        "activity.enableStandalone": "true",
        "history.enableChasm": "true",
        # Its default, 20, spaces dispatches 50 ms apart.
        "history.transferProcessorMaxPollRPS": deployment.settings["poll_rps"],
        "matching.numTaskqueueReadPartitions": 1,
        "matching.numTaskqueueWritePartitions": 1,
        **dict.fromkeys(rate_limits, 100_000),
    }
    options = [
        f"--ip={LOOPBACK}",
        f"--port={PORTS['temporal']}",
        f"--http-port={PORTS['temporal_http']}",
        f"--metrics-port={PORTS['temporal_metrics']}",
        "--db-filename=temporal.db",
        "--sqlite-pragma=journal_mode=WAL",
        "--sqlite-pragma=synchronous=FULL",
        "--log-level=error",
        *(f"--dynamic-config-value={name}={value}" for name, value in dynamic.items()),
    ]
    deployment.start_server(PORTS["temporal"], "temporal", "server", "start-dev", "--headless", *options)


def _restate(deployment: RunDeployment) -> None:
    (deployment.root / "restate.toml").write_text(f"""
disable-telemetry = true
disable-prometheus = true
log-filter = "warn"
listen-mode = "tcp"
bind-ip = "{LOOPBACK}"
bind-address = "{LOOPBACK}:{PORTS["restate_node"]}"
advertised-host = "{LOOPBACK}"
advertised-address = "http://{LOOPBACK}:{PORTS["restate_node"]}/"
default-num-partitions = {deployment.settings["partitions"]}
default-journal-retention = "{deployment.settings["journal"]}"
[worker.invoker]
concurrent-invocations-limit = {deployment.settings["invocations"]}
[admin]
bind-address = "{LOOPBACK}:{PORTS["restate_admin"]}"
disable-web-ui = true
[ingress]
bind-address = "{LOOPBACK}:{PORTS["restate"]}"
[log-server]
rocksdb-disable-wal-fsync = false
""")
    deployment.start_server(PORTS["restate_admin"], "restate-server", "--no-logo", "-c", "restate.toml")


SERVERS: dict[str, Callable[[RunDeployment], None]] = {
    "orbit": _orbit,
    "postgres": _postgres,
    "redis": _redis,
    "temporal": _temporal,
    "restate": _restate,
}
