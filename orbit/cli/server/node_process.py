"""Runs one node in this process. A supervisor runs this module with `python -m`.

It then reads an `Assignment` from its standard input, which keeps the database's password out of the list of processes.
That input ends when the supervisor dies.
"""

import logging
import os
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from functools import partial

import click
import msgspec
import trio
from msgspec import Struct

from orbit import node
from orbit.cli.common.logs import configure_logging
from orbit.domain.memory import DEFAULT_BUDGET
from orbit.net.transport.group import Group
from orbit.store.database import Database
from orbit_sdk.credentials import context_trusting

log = logging.getLogger("orbit")


class NodeSettings(Struct, frozen=True):
    """The flags that are the same for every process."""

    database: str
    lease: int
    log_format: str
    log_level: str
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_ca: str | None = None
    memory: int = DEFAULT_BUDGET


class Assignment(Struct, frozen=True):
    """`private`, `loopback` and `channel` are descriptors of sockets. `Group` says what they and `ports` are for."""

    settings: NodeSettings
    number: int
    public_url: str
    address: str
    ports: dict[str, int]
    private: int
    loopback: int
    channel: int


def run_node(
    settings: NodeSettings, bound: socket.socket, address: str, on_ready: Callable[[], None], group: Group | None = None
) -> None:
    tls, peer_tls = load_tls(settings)
    database = Database(settings.database)
    try:
        trio.run(node.serve, database, bound, address, settings.lease, tls, peer_tls, on_ready, settings.memory, group)
    except ExceptionGroup:
        log.exception("the node gave up")
        raise SystemExit(1) from None


def load_tls(settings: NodeSettings) -> tuple[ssl.SSLContext | None, ssl.SSLContext | None]:
    """For serving, and for reaching other nodes."""
    try:
        context = None
        if settings.tls_cert is not None:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")  # Or OpenSSL would prompt.
        return context, context_trusting(settings.tls_ca) if settings.tls_ca else None
    except OSError as error:
        message = f"cannot load the TLS files, which must be PEM, match and have no passphrase: {error}"
        raise click.ClickException(message) from None


def _exit_with_supervisor() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)  # At once, since the next supervisor needs this process's port.


@click.command()
def _main() -> None:
    given = msgspec.json.decode(sys.stdin.buffer.readline(), type=Assignment)
    threading.Thread(target=_exit_with_supervisor, name="orbit-supervisor-watch", daemon=True).start()
    configure_logging(given.settings.log_format, given.settings.log_level, given.number)
    group = Group(socket.socket(fileno=given.channel), socket.socket(fileno=given.loopback), given.ports)
    on_ready = partial(log.info, "ready at %s, and for other nodes at %s", given.public_url, given.address)
    run_node(given.settings, socket.socket(fileno=given.private), given.address, on_ready, group)


if __name__ == "__main__":
    _main()
