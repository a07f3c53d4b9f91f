"""A TCP proxy on loopback that breaks connections on demand."""

import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from orbit_bench.rig.process import LOOPBACK

CHUNK_BYTES = 1 << 18
# Most of a node's commits are this one statement, with no COMMIT. The first byte begins a query in MySQL's protocol.
LONE_COMMIT = b"\x03INSERT INTO orbit_journal"


@dataclass
class PlannedCut:
    """Cuts the first connection on which the client sends `pattern`, and then sets `done`.

    With `forward`, the server still gets that chunk, so that only the reply is lost.
    """

    pattern: bytes
    forward: bool
    done: threading.Event = field(default_factory=threading.Event)


@dataclass(eq=False)
class Connection:
    client: socket.socket
    server: socket.socket
    # Once this is set, no reply reaches the client.
    cut_by: PlannedCut | None = None
    stranded: bool = False
    is_committing: bool = False

    def forward_close(self) -> None:
        if not self.stranded:
            self.cut()

    def cut(self) -> None:
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        if self.cut_by:
            self.cut_by.done.set()


class Proxy:
    """Forwards its own `port` to `target_port`.

    `delay` is the seconds that each chunk waits, in each direction. `rewrite` changes each chunk that the server sends.
    """

    def __init__(self, target_port: int, target_host: str = LOOPBACK) -> None:
        self.delay = 0.0
        self.commit_delay = 0.0  # For the reply to each commit
        self.rewrite: Callable[[bytes], bytes] = bytes
        self._target = (target_host, target_port)
        self._listener = socket.create_server((LOOPBACK, 0), backlog=1024)
        self.port: int = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self._connections: set[Connection] = set()
        self._planned_cuts: list[PlannedCut] = []
        self._flowing = threading.Event()
        self._flowing.set()
        self._refusing = False
        self._closed = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    @classmethod
    def to(cls, url: str) -> Self:
        """A proxy in front of the server that `url` names."""
        parts = urlsplit(url)
        return cls(parts.port or 3306, parts.hostname or LOOPBACK)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def route(self, url: str) -> str:
        """`url` with this proxy in place of its host and port."""
        parts = urlsplit(url)
        login, at, _ = parts.netloc.rpartition("@")
        return parts._replace(netloc=f"{login}{at}{LOOPBACK}:{self.port}").geturl()

    def cut(self, *, refuse: bool = False) -> None:
        """Drop every open connection. With `refuse`, drop new ones too, until `restore`."""
        with self._lock:
            self._refusing = refuse
            for connection in self._connections:
                connection.cut()

    def silence(self) -> None:
        """Keep connections open but hold back all that they carry, their closing included, until `restore`."""
        self._flowing.clear()

    def strand(self) -> None:
        """Drop all that the open connections carry from now on, as a firewall that forgot them does. New ones work."""
        with self._lock:
            for connection in self._connections:
                connection.stranded = True

    def restore(self) -> None:
        self._refusing = False
        self.delay = self.commit_delay = 0.0
        self._flowing.set()

    def retarget(self, port: int) -> None:
        """Send new connections to another port. Open ones stay where they are, until `cut`."""
        self._target = (self._target[0], port)

    def cut_before(self, pattern: bytes) -> threading.Event:
        """Once: drop the client's chunk that completes `pattern`, and its connection. The event tells when."""
        return self._plan(PlannedCut(pattern, forward=False))

    def cut_after(self, pattern: bytes) -> threading.Event:
        """Once: deliver the client's chunk that completes `pattern`, but cut the client off from the reply."""
        return self._plan(PlannedCut(pattern, forward=True))

    def close(self) -> None:
        self._closed = True
        with suppress(OSError):
            socket.create_connection((LOOPBACK, self.port)).close()  # Wakes the acceptor.
        self._acceptor.join()
        self._listener.close()
        self.cut(refuse=True)
        self._flowing.set()

    def _plan(self, planned: PlannedCut) -> threading.Event:
        with self._lock:
            self._planned_cuts.append(planned)
        return planned.done

    def _take_planned_cut(self, earlier: bytes, chunk: bytes) -> PlannedCut | None:
        with self._lock:
            for planned in self._planned_cuts:
                # A pattern may straddle two chunks, but one that ended in the earlier chunk has already passed.
                if (earlier + chunk).find(planned.pattern, max(0, len(earlier) - len(planned.pattern) + 1)) >= 0:
                    self._planned_cuts.remove(planned)
                    return planned
        return None

    def _accept(self) -> None:
        while not self._closed:
            client, _ = self._listener.accept()
            threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client:
            if self._refusing or self._closed:
                return
            with socket.create_connection(self._target) as server:
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection = Connection(client, server)
                with self._lock:
                    if self._refusing:
                        return
                    self._connections.add(connection)
                replies = threading.Thread(target=self._forward_replies, args=[connection], daemon=True)
                replies.start()
                self._forward_requests(connection)
                replies.join()
                with self._lock:
                    self._connections.remove(connection)

    def _receive(self, source: socket.socket) -> bytes:
        try:
            chunk = source.recv(CHUNK_BYTES)
        except OSError:
            chunk = b""
        if self.delay:
            time.sleep(self.delay)
        self._flowing.wait()
        return chunk

    def _forward_requests(self, connection: Connection) -> None:
        earlier = b""
        with suppress(OSError):
            while chunk := self._receive(connection.client):
                if connection.stranded:
                    continue
                connection.cut_by = planned = self._take_planned_cut(earlier, chunk) if self._planned_cuts else None
                if planned and not planned.forward:
                    break
                if self.commit_delay and (LONE_COMMIT in chunk or re.search(rb"COMMIT\b", chunk)):
                    connection.is_committing = True
                connection.server.sendall(chunk)
                if planned:
                    # Only the client is cut off. The server runs all that it was sent, and then reads the end.
                    connection.server.shutdown(socket.SHUT_WR)
                    connection.client.shutdown(socket.SHUT_RDWR)
                    planned.done.set()
                    return
                earlier = chunk
        connection.forward_close()

    def _forward_replies(self, connection: Connection) -> None:
        with suppress(OSError):
            while chunk := self._receive(connection.server):
                if connection.is_committing:
                    connection.is_committing = False
                    time.sleep(self.commit_delay)
                if not (connection.cut_by or connection.stranded):
                    connection.client.sendall(self.rewrite(chunk))
        connection.forward_close()
