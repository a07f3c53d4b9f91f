"""How each system's server starts: on empty data, with fsync on."""

import os
import shutil
import socket
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from orbit_bench.compare.catalogue import Settings
from orbit_bench.rig.mysql import PRODUCTION, Mysqld, create_database
from orbit_bench.rig.node import Node
from orbit_bench.rig.process import LOOPBACK, Process

# A trial has a network of its own, so these are always free.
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


class Stage(ExitStack):
    """The processes of one trial, by role. They share a folder, and end in reverse order."""

    def __init__(self, folder: Path, programs: Path, settings: Settings) -> None:
        super().__init__()
        self.folder = folder
        self.programs = programs
        self.settings = settings
        self.env = {"HOME": str(folder), "DO_NOT_TRACK": "1", "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self.pids: dict[str, list[int]] = {"worker": []}

    def process(self, name: str, *command: object) -> Process:
        return Process(name, command, self.folder, self.env)

    def start(self, role: str, process: Process) -> Process:
        self.pids.setdefault(role, []).append(self.enter_context(process).pid)
        return process

    def finish(self, process: Process, timeout: float = 60) -> None:
        with process:
            if process.wait(timeout):
                raise RuntimeError(f"{process.name} exited with {process.child.returncode}")

    def serve(self, port: int, program: str, *arguments: object) -> None:
        server = self.start("server", self.process("server", self.programs / program, *arguments))
        server.wait_until(lambda: _listening(port), f"open port {port}")


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _orbit(stage: Stage) -> None:
    database = Mysqld(stage.folder, *PRODUCTION)
    stage.start("database", database)
    node = Node.dev(stage.folder, create_database(database.url))
    stage.start("server", node)
    stage.env.update(node.client_env)


def _postgres(stage: Stage) -> None:
    data = stage.folder / "data"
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
    initdb = stage.process(
        "initdb", stage.programs / "initdb", "-D", data, "-U", "bench", "-A", "trust", "-E", "UTF8", "--no-locale"
    )
    server = stage.process("server", stage.programs / "postgres", "-D", data, *options)
    if os.geteuid() == 0:  # PostgreSQL does not run as root.
        initdb.user = server.user = "nobody"
        stage.folder.chmod(0o755)
        shutil.chown(data, "nobody")
    stage.finish(initdb)
    stage.start("server", server)
    stage.callback(server.stop)  # A kill would leave its shared memory behind.
    probe = [str(stage.programs / "pg_isready"), "-q", "-h", LOOPBACK, "-p", str(PORTS["postgres"]), "-U", "bench"]
    server.wait_until(lambda: subprocess.run(probe).returncode == 0, "accept connections")


def _redis(stage: Stage) -> None:
    durability = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    stage.serve(PORTS["redis"], "redis-server", "--bind", LOOPBACK, "--port", PORTS["redis"], *durability)


def _temporal(stage: Stage) -> None:
    rate_limits = ["frontend.namespaceRPS"]
    for service in ("frontend", "history", "matching"):
        rate_limits += [f"{service}.rps", f"{service}.persistenceMaxQPS"]
    dynamic = {
        "frontend.enableServerVersionCheck": "false",
        "activity.enableStandalone": "true",
        "history.enableChasm": "true",
        # Its default, 20, spaces dispatches 50 ms apart.
        "history.transferProcessorMaxPollRPS": stage.settings["poll_rps"],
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
    stage.serve(PORTS["temporal"], "temporal", "server", "start-dev", "--headless", *options)


def _restate(stage: Stage) -> None:
    (stage.folder / "restate.toml").write_text(f"""
disable-telemetry = true
disable-prometheus = true
log-filter = "warn"
listen-mode = "tcp"
bind-ip = "{LOOPBACK}"
bind-address = "{LOOPBACK}:{PORTS["restate_node"]}"
advertised-host = "{LOOPBACK}"
advertised-address = "http://{LOOPBACK}:{PORTS["restate_node"]}/"
default-num-partitions = {stage.settings["partitions"]}
default-journal-retention = "{stage.settings["journal"]}"
[worker.invoker]
concurrent-invocations-limit = {stage.settings["invocations"]}
[admin]
bind-address = "{LOOPBACK}:{PORTS["restate_admin"]}"
disable-web-ui = true
[ingress]
bind-address = "{LOOPBACK}:{PORTS["restate"]}"
[log-server]
rocksdb-disable-wal-fsync = false
""")
    stage.serve(PORTS["restate_admin"], "restate-server", "--no-logo", "-c", "restate.toml")


SERVERS: dict[str, Callable[[Stage], None]] = {
    "orbit": _orbit,
    "postgres": _postgres,
    "redis": _redis,
    "temporal": _temporal,
    "restate": _restate,
}
