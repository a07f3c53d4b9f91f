"""The relay that `manage.py orbit_worker` runs, on Django's own connections."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from django.db import Error, connections

from orbit_sdk import Client, NotFound, PermissionDenied
from orbit_sdk.django.outbox import TABLES
from orbit_sdk.django.settings import client_options, outbox_databases
from orbit_sdk.outbox.relay import Relay

log = logging.getLogger("orbit.relay")

POLL_SECONDS = 0.1
RETRY_SECONDS = 1
# After a failover, an open connection may stay with a server that never gets another row.
RECONNECT_SECONDS = 30


@contextmanager
def relaying() -> Iterator[None]:
    """It may be cut off at any moment, so the end of the block waits for nothing."""
    stopped = threading.Event()
    for alias in outbox_databases():
        if connections[alias].vendor in TABLES:
            threading.Thread(target=_keep_relaying, args=(alias, stopped), name="orbit-relay", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _keep_relaying(alias: str, stopped: threading.Event) -> None:
    connection, last_problem = connections[alias], None
    with Client(**{**client_options(), "retries": 0}) as client:
        # A queue may be about to get its first worker, and another relay may have a better token.
        relay = Relay(client, patient_with=(NotFound, PermissionDenied))
        while not stopped.is_set():
            try:
                _relay_for_a_while(relay, connection, stopped)
                last_problem = None
            except Exception as error:
                fix = ". Has `manage.py migrate` run?" if "orbit_outbox" in str(error) else ""
                if (problem := f"{error}{fix}") != last_problem:
                    log.warning("The relay for the database %r will keep trying: %s", alias, problem)
                last_problem = problem
                stopped.wait(RETRY_SECONDS)
            with suppress(Error):
                connection.close()


def _relay_for_a_while(relay: Relay, connection: Any, stopped: threading.Event) -> None:
    connection.set_autocommit(True)
    with closing(connection.create_cursor()) as cursor:  # Django's own would log each poll under DEBUG.
        if connection.vendor == "mysql":
            cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        table, end = TABLES[connection.vendor](cursor), time.monotonic() + RECONNECT_SECONDS
        while not stopped.is_set() and time.monotonic() < end:
            if not relay.relay_batch(table):
                stopped.wait(POLL_SECONDS)
