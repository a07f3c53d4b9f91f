"""A TCP proxy on loopback that breaks a link on demand."""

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


@dataclass
class Trap:
    """Cuts the first connection on which the client sends `pattern`, and then sets `sprung`."""

    pattern: bytes
    forward: bool
    sprung: threading.Event = field(default_factory=threading.Event)


@dataclass(eq=False)
class Link:
    client: socket.socket
    server: socket.socket
    # Once a trap has caught this link, no reply reaches the client.
    doomed_by: Trap | None = None
    stranded: bool = False

    def pass_on_end(self) -> None:
        if not self.stranded:
            self.cut()

    def cut(self) -> None:
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        if self.doomed_by:
            self.doomed_by.sprung.set()


class Proxy:
    """Forwards its own `port` to `target_port`.

    `delay` is the seconds that each chunk waits, in each direction. `rewrite` changes each chunk that the server sends.
    """

    def __init__(self, target_port: int, target_host: str = LOOPBACK) -> None:
        self.delay = 0.0
        self.rewrite: Callable[[bytes], bytes] = bytes
        self._target = (target_host, target_port)
        self._listener = socket.create_server((LOOPBACK, 0), backlog=1024)
        self.port: int = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self._links: set[Link] = set()
        self._traps: list[Trap] = []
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
            for link in self._links:
                link.cut()

    def silence(self) -> None:
        """Keep connections open but hold back all that they carry, their closing included, until `restore`."""
        self._flowing.clear()

    def strand(self) -> None:
        """Drop all that the open connections carry from now on, as a firewall that forgot them does. New ones work."""
        with self._lock:
            for link in self._links:
                link.stranded = True

    def restore(self) -> None:
        self._refusing = False
        self.delay = 0.0
        self._flowing.set()

    def retarget(self, port: int) -> None:
        """Send new connections to another port. Open ones stay where they are, until `cut`."""
        self._target = (self._target[0], port)

    def cut_before(self, pattern: bytes) -> threading.Event:
        """Once: drop the client's chunk that completes `pattern`, and its connection. The event tells when."""
        return self._set(Trap(pattern, forward=False))

    def cut_after(self, pattern: bytes) -> threading.Event:
        """Once: deliver the client's chunk that completes `pattern`, but cut the client off from the reply."""
        return self._set(Trap(pattern, forward=True))

    def close(self) -> None:
        self._closed = True
        with suppress(OSError):
            socket.create_connection((LOOPBACK, self.port)).close()  # Wakes the acceptor.
        self._acceptor.join()
        self._listener.close()
        self.cut(refuse=True)
        self._flowing.set()

    def _set(self, trap: Trap) -> threading.Event:
        with self._lock:
            self._traps.append(trap)
        return trap.sprung

    def _spring(self, earlier: bytes, chunk: bytes) -> Trap | None:
        with self._lock:
            for trap in self._traps:
                # A pattern may straddle two chunks, but one that ended in the earlier chunk has already passed.
                if (earlier + chunk).find(trap.pattern, max(0, len(earlier) - len(trap.pattern) + 1)) >= 0:
                    self._traps.remove(trap)
                    return trap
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
                link = Link(client, server)
                with self._lock:
                    if self._refusing:
                        return
                    self._links.add(link)
                replies = threading.Thread(target=self._carry_replies, args=[link], daemon=True)
                replies.start()
                self._carry_requests(link)
                replies.join()
                with self._lock:
                    self._links.remove(link)

    def _receive(self, source: socket.socket) -> bytes:
        try:
            chunk = source.recv(CHUNK_BYTES)
        except OSError:
            chunk = b""
        if self.delay:
            time.sleep(self.delay)
        self._flowing.wait()
        return chunk

    def _carry_requests(self, link: Link) -> None:
        earlier = b""
        with suppress(OSError):
            while chunk := self._receive(link.client):
                if link.stranded:
                    continue
                link.doomed_by = trap = self._spring(earlier, chunk) if self._traps else None
                if trap and not trap.forward:
                    break
                link.server.sendall(chunk)
                if trap:
                    # Only the client is cut off. The server runs all that it was sent, and then reads the end.
                    link.server.shutdown(socket.SHUT_WR)
                    link.client.shutdown(socket.SHUT_RDWR)
                    trap.sprung.set()
                    return
                earlier = chunk
        link.pass_on_end()

    def _carry_replies(self, link: Link) -> None:
        with suppress(OSError):
            while chunk := self._receive(link.server):
                if not (link.doomed_by or link.stranded):
                    link.client.sendall(self.rewrite(chunk))
        link.pass_on_end()
