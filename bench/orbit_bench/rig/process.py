"""A child process that can be stopped, killed, frozen and started again."""

import os
import signal
import socket
import subprocess
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from orbit_bench.rig.waiting import eventually

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        port: int = listener.getsockname()[1]
        return port


def script(name: str) -> Path:
    """The path of a command installed beside this Python, such as `orbit`."""
    return Path(sysconfig.get_path("scripts"), name)


def environment(overrides: Mapping[str, str]) -> dict[str, str]:
    """Our environment without its Orbit settings, so that a child never reaches the user's own node by accident."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ORBIT_")}
    return {**inherited, "PYTHONUNBUFFERED": "1", **overrides}


class Process:
    """Runs `command` in `folder`, in a process group of its own. Every run appends its output to one log."""

    def __init__(self, name: str, command: Sequence[object], folder: Path, env: Mapping[str, str] = {}) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.name = name
        self.command = list(command)
        self.folder = folder
        self.env = dict(env)
        self.user: str | None = None
        self.log_path = folder / f"{name}.log"
        self.log_path.touch()
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def child(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise RuntimeError(f"{self.name} was never started")
        return self._child

    @property
    def pid(self) -> int:
        return self.child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def is_ready(self) -> bool:
        return True

    def launch(self) -> Self:
        """Start without waiting until it is ready."""
        if self.running:
            raise RuntimeError(f"{self.name} is already running")
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                [str(part) for part in self.command],
                cwd=self.folder,
                env=environment(self.env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                user=self.user,
            )
        return self

    def start(self) -> Self:
        return self.launch().ready()

    def ready(self) -> Self:
        """Wait for a launched process."""
        try:
            self.wait_until(self.is_ready, "be ready")
        except BaseException:
            self.kill()
            raise
        return self

    def wait_until(self, condition: Callable[[], object], what: str, timeout: float = 60) -> None:
        """Fail at once, with the end of the log, if the process exits first."""
        with suppress(TimeoutError):
            eventually(lambda: not self.running or condition(), timeout)
        if not condition():
            outcome = f"took over {timeout:g} s" if self.running else f"exited with {self.child.returncode} and failed"
            raise RuntimeError(f"{self.name} {outcome} to {what}:\n{self.log[-4000:]}")

    def wait(self, timeout: float = 60) -> int:
        return self.child.wait(timeout)

    def stop(self, timeout: float = 60) -> int:
        """Send SIGTERM and return the exit status. Raises `subprocess.TimeoutExpired` if it runs on past `timeout`."""
        self.child.terminate()
        return self.wait(timeout)

    def kill(self) -> None:
        """SIGKILL it and its children, if it still runs."""
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
            self.wait()

    def restart(self) -> Self:
        """SIGKILL it if it still runs, then start it again."""
        self.kill()
        return self.start()

    def freeze(self) -> None:
        os.killpg(self.pid, signal.SIGSTOP)

    def thaw(self) -> None:
        os.killpg(self.pid, signal.SIGCONT)
