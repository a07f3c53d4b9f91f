"""Writes outbox rows in Django's current transaction."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import NotSupportedError, connections

from orbit_sdk.client.default import default_client, harness_is_open
from orbit_sdk.django.settings import client_options, outbox_databases
from orbit_sdk.errors import CredentialsError
from orbit_sdk.functions import P, Starter, Submitter
from orbit_sdk.handlers.parameters import Call
from orbit_sdk.outbox import writing
from orbit_sdk.outbox.relay import Relay
from orbit_sdk.outbox.table import SqliteTable, Table

# By the `vendor` of a connection.
TABLES: dict[str, type[Table]] = {"mysql": Table, "sqlite": SqliteTable}

_CHOSEN: ContextVar[str | None] = ContextVar("orbit_outbox_database", default=None)


def submit_on_commit(target: Submitter[P, Any] | Starter[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> str:
    """Submits a task or starts a workflow if and when the current transaction commits. Gives the idempotency key."""
    if isinstance(target, Submitter):
        return target.submit_on_commit(*args, **kwargs)
    if isinstance(target, Starter):
        return target.start_on_commit(*args, **kwargs)
    raise TypeError(
        f"submit_on_commit takes a function decorated with @app.task or @app.workflow, not {type(target).__name__}. "
        "For a task of Django's Tasks API, use transaction.on_commit(partial(task.enqueue, ...))"
    )


@contextmanager
def using(alias: str) -> Iterator[None]:
    """Inside it, `submit_on_commit` follows the transaction of this database."""
    token = _CHOSEN.set(alias)
    try:
        yield
    finally:
        _CHOSEN.reset(token)


def write(target: Any, call: Call, key: str | None, options: Mapping[str, Any]) -> str:
    connection = connections[_CHOSEN.get() or _alias_in_transaction()]
    if connection.alias not in outbox_databases():
        raise ImproperlyConfigured(
            f'The database {connection.alias!r} has no outbox: add it to ORBIT["OUTBOX_DATABASES"], '
            "or choose another with orbit_sdk.django.using"
        )
    if connection.vendor not in TABLES:
        raise NotSupportedError(
            f"The outbox needs MySQL or SQLite, and the database {connection.alias!r} is {connection.display_name}. "
            "Use transaction.on_commit(partial(handler.submit, ...)), which a crash after the commit can lose"
        )
    with connection.cursor() as cursor:
        key = writing.write(cursor, target, call, key, options, _default_queue())
        row_id = cursor.lastrowid
    if harness_is_open():  # No relay runs in a test.
        connection.on_commit(partial(_hand_over, connection, row_id))
    return key


def _alias_in_transaction() -> str:
    """Where several are in one, the order of the setting decides."""
    listed = outbox_databases()
    active = [each.alias for each in connections.all(initialized_only=True) if each.in_atomic_block]
    return str(next((alias for alias in (*listed, *active) if alias in active), listed[0]))


def _default_queue() -> str:
    """The one that `submit` would use, though the outbox needs no credentials."""
    try:
        return default_client().queue_id
    except CredentialsError:
        return client_options().get("queue_id") or os.environ.get("ORBIT_QUEUE_ID") or "default"


def _hand_over(connection: Any, row_id: int) -> None:
    with connection.cursor() as cursor:
        table = TABLES[connection.vendor](cursor)
        Relay(default_client()).relay_rows(table, table.rows([row_id]))
