"""Keeps several nodes running behind one port, each in a process of its own."""

import logging
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress

import msgspec
import trio

from orbit.cli.server import node_process
from orbit.cli.server.node_process import Assignment, NodeSettings
from orbit.net.transport.dealing import SILENT_SECONDS, Dealer
from orbit_sdk.worker.supervision.restarts import RESTART_BUDGET, Restarts, describe_exit, stop_when

log = logging.getLogger("orbit")

# A node's own deadlines add up to 8 s, and a process manager is told to allow 10.
STOP_SECONDS = 9
# A process that is still starting has no handler for these signals, and nothing to hand over.
CLEAN_EXITS = (0, -signal.SIGTERM, -signal.SIGINT)


class Supervisor:
    """`private` has each process's listening socket by its advertised address.

    The supervisor keeps every socket open, so what is sent to a process that has died waits for its successor.
    """

    def __init__(
        self, settings: NodeSettings, public: socket.socket, url: str, private: Mapping[str, socket.socket]
    ) -> None:
        self._settings, self._public, self._url, self._private = settings, public, url, private
        self._loopback = {address: socket.create_server(("127.0.0.1", 0), backlog=4096) for address in private}
        self._ports = {address: bound.getsockname()[1] for address, bound in self._loopback.items()}
        self._dealer, self._dealing = Dealer(), trio.CancelScope()
        self._stopping = trio.Event()
        self._failed = False

    async def run(self) -> int:
        """Gives the exit status: after SIGTERM or SIGINT, or when a process keeps dying."""
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with trio.open_nursery() as nursery:
                for number, address in enumerate(self._private, 1):
                    nursery.start_soon(self._keep_running, number, address)
                with trio.socket.from_stdlib_socket(self._public) as public, self._dealing:
                    async with trio.open_nursery() as dealing:
                        dealing.start_soon(self._dealer.run, public)
                        await anext(signals)
                        self._dealing.cancel()
                log.info("stopping every process")
                self._stopping.set()
                for bound in (*self._private.values(), *self._loopback.values()):
                    bound.close()
        return int(self._failed)

    async def _keep_running(self, number: int, address: str) -> None:
        restarts = Restarts()
        while not self._stopping.is_set():
            status = await self._run_process(number, address)
            ending = f"process {number} {describe_exit(status)}"
            if self._stopping.is_set():
                if status not in CLEAN_EXITS:
                    log.error("%s, so it may not have handed over its namespaces", ending)
                    self._failed = True
            elif (pause := restarts.pause_after_crash(trio.current_time())) is None:
                log.error("%s, after %d restarts in a minute: see the log above", ending, RESTART_BUDGET)
                self._failed = True
                self._dealing.cancel()
                return
            else:
                log.warning("%s: restarting it", ending)
                with trio.move_on_after(pause):
                    await self._stopping.wait()

    async def _run_process(self, number: int, address: str) -> int:
        ours, theirs = trio.socket.socketpair()
        # Copies, since a signal may close the sockets while the process is being started.
        with ours, theirs, self._private[address].dup() as private, self._loopback[address].dup() as loopback:
            descriptors = (private.fileno(), loopback.fileno(), theirs.fileno())
            assignment = Assignment(self._settings, number, self._url, address, self._ports, *descriptors)
            command = [sys.executable, "-P", "-m", node_process.__name__]
            child = await trio.lowlevel.open_process(command, stdin=subprocess.PIPE, pass_fds=descriptors)
            for passed in (private, loopback, theirs):
                passed.close()
            log.info("process %d has pid %d", number, child.pid)
            assert child.stdin is not None
            async with child.stdin, trio.open_nursery() as nursery:
                nursery.start_soon(stop_when, self._stopping, child, STOP_SECONDS)
                nursery.start_soon(self._kill_if_silent, number, child, ours)
                with suppress(trio.BrokenResourceError):
                    await child.stdin.send_all(msgspec.json.encode(assignment) + b"\n")
                status = await child.wait()
                nursery.cancel_scope.cancel()
        return status

    async def _kill_if_silent(self, number: int, child: trio.Process, channel: trio.socket.SocketType) -> None:
        """The others answer `/healthz`, so nothing outside would notice a frozen process."""
        await self._dealer.listen_to(channel)
        log.error("process %d has been silent for %d s: killing it", number, SILENT_SECONDS)
        child.kill()
