"""Nodes and workers, run through the same commands that users run."""

import json
import random
import re
import socket
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Self

import psutil
import trustme

from orbit_bench.rig.api import Api
from orbit_bench.rig.process import LOOPBACK, Process, environment, free_port, script

MIB = 1 << 20
MOST_PROCESSES = 4


@dataclass(frozen=True)
class Tls:
    cert_file: Path
    key_file: Path
    ca_file: Path


def throwaway_tls(folder: Path) -> Tls:
    """A certificate for loopback, signed by a new authority."""
    files = Tls(folder / "cert.pem", folder / "key.pem", folder / "ca.pem")
    authority = trustme.CA()
    certificate = authority.issue_cert(LOOPBACK, "localhost")
    certificate.cert_chain_pems[0].write_to_path(files.cert_file)
    certificate.private_key_pem.write_to_path(files.key_file)
    authority.cert_pem.write_to_path(files.ca_file)
    return files


def run(
    command: str, *arguments: object, env: Mapping[str, str] = {}, cwd: Path | None = None, timeout: float = 120
) -> subprocess.CompletedProcess[str]:
    """Run one of Orbit's commands to its end, whatever its exit status."""
    line = [str(script(command)), *map(str, arguments)]
    return subprocess.run(
        line, env=environment(env), cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout
    )


def admin(*arguments: object) -> None:
    finished = run("orbit-admin", *arguments)
    if finished.returncode:
        raise RuntimeError(f"orbit-admin {arguments[0]} failed:\n{finished.stderr}")


def _port_with_room() -> int:
    """The ports after it are free too, for `--processes`. They lie below those that the system hands out."""
    while True:
        first = random.SystemRandom().randrange(10_000, 32_000, MOST_PROCESSES + 1)
        with suppress(OSError):
            for port in range(first, first + MOST_PROCESSES + 1):
                socket.create_server((LOOPBACK, port)).close()
            return first


class Node(Process):
    """Make one with `dev` or `serve`, then `start` it. It keeps its port, data and token across restarts."""

    def __init__(self, folder: Path, arguments: list[object], port: int, tls: Tls | None = None) -> None:
        super().__init__("node", [script("orbit"), *arguments], folder)
        self.port = port
        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{port}"
        self.ca_file = tls.ca_file if tls else None
        self.credentials_file = folder / "credentials.json"

    @classmethod
    def dev(cls, folder: Path, database: str | None = None, *options: object, lease: str = "30s") -> Self:
        """`orbit dev`, whose token has every scope."""
        port = free_port()
        storage = ["--database", database] if database else []
        return cls(folder, ["dev", "--data", folder, "--port", port, "--lease", lease, *storage, *options], port)

    @classmethod
    def serve(
        cls,
        folder: Path,
        database: str,
        *options: object,
        lease: str = "30s",
        tls: Tls | None = None,
        beside: "Node | Path | None" = None,
    ) -> Self:
        """`orbit serve`. It migrates and bootstraps the database first, unless `beside` shows that this was done.

        `beside` is another node on the same database, or a credentials file for it.
        """
        port = _port_with_room()
        security = ["--tls-cert", tls.cert_file, "--tls-key", tls.key_file] if tls else []
        arguments = ["serve", "--database", database, "--listen", f"{LOOPBACK}:{port}", "--lease", lease]
        node = cls(folder, [*arguments, *security, *options], port, tls)
        if beside:
            node.credentials_file = beside if isinstance(beside, Path) else beside.credentials_file
        else:
            admin("migrate", "--database", database)
            access = ["--url", node.url, "--worker-access", "--output", node.credentials_file]
            admin("bootstrap", "--database", database, "--namespace", "default", *access)
        return node

    @property
    def token(self) -> str:
        token: str = json.loads(self.credentials_file.read_text())["token"]
        return token

    @property
    def api(self) -> Api:
        return Api(self.url, self.token, self.ca_file)

    @property
    def client_env(self) -> dict[str, str]:
        """The environment that points a client, a worker or a command at this node."""
        trust = {"ORBIT_CA_FILE": str(self.ca_file)} if self.ca_file else {}
        return {"ORBIT_CREDENTIALS_FILE": str(self.credentials_file), "ORBIT_URL": self.url, **trust}

    @property
    def supervised(self) -> dict[str, int]:
        """With `--processes`, the latest pid of each process, by its own URL."""
        started = re.findall(r"process (\d+) has pid (\d+)", self.log)
        return {f"{self.url.rpartition(':')[0]}:{self.port + int(number)}": int(pid) for number, pid in started}

    def memory_mib(self) -> float:
        """Its resident memory, or that of its largest process, or 0 while it is down."""
        try:
            pids = self.supervised.values() if "--processes" in self.command else [self.pid]
            return max((psutil.Process(pid).memory_info().rss for pid in pids), default=0) / MIB
        except psutil.Error:
            return 0

    def is_ready(self) -> bool:
        try:
            return self.credentials_file.exists() and self.api.request("GET", "/readyz").status == 200
        except (OSError, HTTPException):
            return False


class WorkerProcess(Process):
    """`orbit worker MODULE:APP` in `folder`, which is where it finds the module."""

    def __init__(self, folder: Path, node: Node, app: str, *options: object, env: Mapping[str, str] = {}) -> None:
        super().__init__("worker", [script("orbit"), "worker", app, *options], folder, {**node.client_env, **env})
