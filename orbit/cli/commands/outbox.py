"""`orbit relay` and `orbit outbox`."""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import click
from pymysql.constants import ER

from orbit.cli.common.logs import configure_logging, log_options
from orbit.cli.common.options import Parsed, json_option, options, paging
from orbit.cli.common.output import Columns, Output, escape
from orbit.store.mysql import error_code
from orbit.store.mysql_cursor import open_cursor
from orbit.store.mysql_url import MySqlUrl
from orbit.store.sql import StoreError
from orbit_sdk import Client, CredentialsError, OrbitError, Unauthenticated
from orbit_sdk.durations import parse_ms
from orbit_sdk.outbox.relay import Relay
from orbit_sdk.outbox.table import AsideRow, Table

log = logging.getLogger("orbit.relay")

RETRY_SECONDS = 1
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


def _url(database: str) -> MySqlUrl:
    try:
        return MySqlUrl.parse(database)
    except ValueError:
        raise click.UsageError("--database must be mysql://user:password@host:port/name, percent-encoded.") from None
    except StoreError as error:
        raise click.UsageError(str(error)) from None


@contextmanager
def _table(database: str, or_replica: bool = False) -> Iterator[Table]:
    """For a command that gives up at the first failure."""
    with _giving_up(), open_cursor(_url(database), or_replica) as cursor:
        yield Table(cursor)


def _table_to_read(database: str) -> AbstractContextManager[Table]:
    """A URL may name one replica on purpose. Of several hosts, only the writable one is known to have every row."""
    return _table(database, or_replica=len(_url(database).hosts) == 1)


@contextmanager
def _giving_up() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        fix = ": create it with `orbit outbox install`" if error_code(error.__cause__) == ER.NO_SUCH_TABLE else ""
        raise click.ClickException(escape(f"{error}{fix}")) from None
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
    if once:
        _relay_once(database)
        return
    with _table(database, or_replica=True) as table:
        table.due(1, 0)  # So that a wrong URL or a missing table fails at once.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _giving_up(), Client(retries=0) as client, suppress(KeyboardInterrupt):
        _keep_relaying(Relay(client), _url(database), max(poll_ms, 1) / 1000)


def _relay_once(database: str) -> None:
    with _table(database) as table, Client(retries=0) as client:
        outbox_relay = Relay(client)
        left = table.status().waiting
        while left > 0 and (tried := outbox_relay.relay_batch(table)):
            left -= tried
        status = table.status()
        if status.put_off or status.set_aside:
            raise click.ClickException(f"{status.put_off} rows are put off, and {status.set_aside} set aside.")


def _keep_relaying(outbox_relay: Relay, url: MySqlUrl, poll_seconds: float) -> None:
    log.info("Relaying the outbox")
    while True:
        try:
            with open_cursor(url) as cursor:
                log.info("Reading from %s", cursor.host)
                while True:
                    if not outbox_relay.relay_batch(Table(cursor)):
                        cursor.require_writable()  # A demoted primary may never get another row.
                        time.sleep(poll_seconds)
        except (Unauthenticated, CredentialsError):
            raise
        except (StoreError, OrbitError) as error:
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
    with _table_to_read(database) as table:
        Output(as_json).record(table.status())


@outbox.command("list")
@paging()
@table_options
def list_rows(database: str, as_json: bool, limit: int, all_items: bool) -> None:
    """List the rows that Orbit refused, and why."""
    most = None if all_items else limit
    with _table_to_read(database) as table:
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
