"""`orbit relay` and `orbit outbox`."""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from urllib.parse import unquote, urlsplit

import click
import pymysql

from orbit.cli.common.logs import configure_logging, log_options
from orbit.cli.common.options import Parsed, json_option, options, paging
from orbit.cli.common.output import Columns, Output, escape
from orbit.store.mysql import tls_for
from orbit.store.sql import StoreError
from orbit_sdk import Client, CredentialsError, OrbitError, Unauthenticated
from orbit_sdk.durations import parse_ms
from orbit_sdk.outbox.relay import Relay
from orbit_sdk.outbox.table import AsideRow, Table

log = logging.getLogger("orbit.relay")

TIMEOUT_SECONDS = 30
RETRY_SECONDS = 1
NO_SUCH_TABLE = 1146
COLUMNS: Columns = {"ID": "id", "KIND": "kind", "KEY": "idempotency_key", "CREATED": "created_at", "ERROR": "error"}

database_option = click.option(
    "--database",
    envvar="ORBIT_OUTBOX_URL",
    show_envvar=True,
    required=True,
    metavar="URL",
    help="Your application's database: mysql://user:password@host:port/name",
)
table_options = options(database_option, json_option)
row_options = options(
    click.argument("ids", type=click.IntRange(1), nargs=-1),
    click.option("--all", "every", is_flag=True, help="Every row that is set aside."),
)


@contextmanager
def _open_table(database: str) -> Iterator[Table]:
    try:
        url = urlsplit(database)
        port, tls = url.port or 3306, tls_for(url)
        if url.scheme != "mysql" or not url.hostname or not url.path[1:]:
            raise ValueError(database)
    except ValueError:
        raise click.UsageError("--database must be mysql://user:password@host:port/name, percent-encoded.") from None
    except StoreError as error:
        raise click.UsageError(str(error)) from None
    connection = pymysql.connect(
        host=url.hostname,
        port=port,
        user=unquote(url.username or ""),
        password=unquote(url.password or "").encode(),
        database=unquote(url.path[1:]),
        ssl=tls,
        autocommit=True,
        # No gap locks, so the application's inserts never wait for the relay.
        init_command="SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        read_timeout=TIMEOUT_SECONDS,
        write_timeout=TIMEOUT_SECONDS,
    )
    with closing(connection):
        yield Table(connection.cursor())


@contextmanager
def _table(database: str) -> Iterator[Table]:
    """For a command that gives up at the first failure."""
    try:
        with _open_table(database) as table:
            yield table
    except pymysql.MySQLError as error:
        fix = ": create it with `orbit outbox install`" if error.args[:1] == (NO_SUCH_TABLE,) else ""
        raise click.ClickException(escape(f"{error.args[-1]}{fix}")) from None
    except OrbitError as error:
        raise click.ClickException(escape(error.message)) from None


@click.command()
@database_option
@click.option(
    "--poll",
    "poll_ms",
    type=Parsed("duration", parse_ms),
    default="100ms",
    show_default=True,
    help="How long to wait after finding the outbox empty.",
)
@click.option("--once", is_flag=True, help="Try each row once, then exit: with 1 if any is put off or set aside.")
@log_options
def relay(database: str, poll_ms: int, once: bool, log_format: str, log_level: str) -> None:
    """Hand the committed rows of your application's outbox to Orbit, each exactly once.

    It may be killed at any moment, and several may run. It outlasts outages of MySQL and of Orbit.
    """
    configure_logging(log_format, log_level)
    with _table(database) as table, Client(retries=0) as client:
        table.due(1, 0)  # So that a wrong URL or a missing table fails at once.
        outbox_relay = Relay(client)
        if not once:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                _keep_relaying(outbox_relay, database, max(poll_ms, 1) / 1000)
            return
        left = table.status().waiting
        while left > 0 and (tried := outbox_relay.relay_batch(table)):
            left -= tried
        status = table.status()
        if status.put_off or status.set_aside:
            raise click.ClickException(f"{status.put_off} rows are put off, and {status.set_aside} set aside.")


def _keep_relaying(outbox_relay: Relay, database: str, poll_seconds: float) -> None:
    log.info("Relaying the outbox")
    while True:
        try:
            with _open_table(database) as table:
                while True:
                    if not outbox_relay.relay_batch(table):
                        time.sleep(poll_seconds)
        except (Unauthenticated, CredentialsError):
            raise
        except (pymysql.MySQLError, OrbitError) as error:
            log.warning("The relay will try again: %s", error)
            time.sleep(RETRY_SECONDS)


@click.group()
def outbox() -> None:
    """Create and inspect the outbox table in your application's database."""


@outbox.command()
@database_option
def install(database: str) -> None:
    """Create the table, unless it exists."""
    with _table(database) as table:
        table.create()
    click.echo("The table orbit_outbox is ready.")


@outbox.command()
@table_options
def status(database: str, as_json: bool) -> None:
    """Count the rows that wait and those that are set aside."""
    with _table(database) as table:
        Output(as_json).record(table.status())


@outbox.command("list")
@paging()
@table_options
def list_rows(database: str, as_json: bool, limit: int, all_items: bool) -> None:
    """List the rows that Orbit refused, and why."""
    most = None if all_items else limit
    with _table(database) as table:
        Output(as_json).table(table.set_aside(most), COLUMNS, most)


@outbox.command()
@row_options
@table_options
def retry(database: str, as_json: bool, ids: tuple[int, ...], every: bool) -> None:
    """Give rows that are set aside back to the relay."""
    with _table(database) as table:
        if rows := _chosen_rows(table, ids, every):
            table.defer([row.id for row in rows], "retried by an operator", 0)
    Output(as_json).say(rows, f"{len(rows)} rows will be tried again.")


@outbox.command()
@row_options
@table_options
def discard(database: str, as_json: bool, ids: tuple[int, ...], every: bool) -> None:
    """Delete rows that are set aside. Their work never runs."""
    with _table(database) as table:
        rows = _chosen_rows(table, ids, every)
        table.delete([row.id for row in rows])
    Output(as_json).say(rows, f"{len(rows)} rows were deleted.")


def _chosen_rows(table: Table, ids: tuple[int, ...], every: bool) -> list[AsideRow]:
    if bool(ids) == every:
        raise click.UsageError("Give the ids of rows, or --all.")
    rows = table.set_aside(ids=ids)
    if missing := set(ids) - {row.id for row in rows}:
        raise click.ClickException(f"Row {min(missing)} is not set aside, so nothing changed: see `orbit outbox list`.")
    return rows
