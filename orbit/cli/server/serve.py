"""`orbit dev` and `orbit serve`."""

import ipaddress
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import click
import trio

from orbit import node
from orbit.cli.common.logs import configure_logging, log_options
from orbit.cli.server import credentials
from orbit.cli.server.databases import database_option, run_job
from orbit.domain.base import MILLISECOND
from orbit.store import cluster, migrations
from orbit.store.database import Database, sqlite_url
from orbit.store.sql import Connection
from orbit_sdk.credentials import context_trusting
from orbit_sdk.durations import parse_ms

log = logging.getLogger("orbit")

DEFAULT_PORT = 8420
existing_file = click.Path(exists=True, dir_okay=False)


def _lease(context: click.Context, parameter: click.Parameter, text: str) -> int:
    try:
        milliseconds = parse_ms(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if not 500 <= milliseconds <= 3_600_000:
        raise click.BadParameter("give a duration from 500ms to 1h")
    return milliseconds * MILLISECOND


lease_option = click.option(
    "--lease", default="30s", show_default=True, callback=_lease, help="How long a silent worker keeps its tasks."
)


@click.command()
@click.option("--data", default=".orbit", show_default=True, type=click.Path(file_okay=False, path_type=Path))
@click.option("--port", default=DEFAULT_PORT, show_default=True, type=click.IntRange(0, 65535), help="0 picks one.")
@click.option("--database", metavar="URL", help="Use this database, and not SQLite in the data folder.")
@lease_option
@log_options
def dev(data: Path, port: int, database: str | None, lease: int, log_format: str, log_level: str) -> None:
    """Runs a node on loopback for development, and writes DATA/credentials.json."""
    configure_logging(log_format, log_level)
    bound = _bind("127.0.0.1", port)
    url = f"http://127.0.0.1:{bound.getsockname()[1]}"
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise click.ClickException(f"cannot make the data folder {data}: {error.strerror}") from None
    database = database or sqlite_url(data / "orbit.db")
    credentials_file = data / "credentials.json"

    async def prepare(connection: Connection) -> None:
        if await migrations.version(connection) < migrations.LATEST:
            await migrations.migrate(connection)
        await _check(connection)

    run_job(database, prepare)
    credentials.keep_for_dev(credentials_file, url, database)
    ready = f"Orbit is ready at {url}. Credentials are in {click.format_filename(credentials_file)}."
    ready += f"\nThe console is at {url}/console: sign in with that file."
    _run(partial(node.serve, Database(database), bound, url, lease, on_ready=lambda: click.echo(ready)))


@click.command()
@database_option
@click.option("--listen", default=f"127.0.0.1:{DEFAULT_PORT}", show_default=True, metavar="HOST:PORT")
@click.option("--advertise", metavar="URL", help="Where other nodes reach this one. Defaults to the listening address.")
@click.option("--tls-cert", type=existing_file, help="A PEM certificate chain.")
@click.option("--tls-key", type=existing_file, help="Its PEM private key.")
@click.option("--tls-ca", type=existing_file, envvar="ORBIT_CA_FILE", help="Who signs the other nodes' certificates.")
@click.option("--behind-proxy", is_flag=True, help="Allow plain HTTP off loopback, since a proxy in front does TLS.")
@lease_option
@log_options
def serve(
    database: str,
    listen: str,
    advertise: str | None,
    tls_cert: str | None,
    tls_key: str | None,
    tls_ca: str | None,
    behind_proxy: bool,
    lease: int,
    log_format: str,
    log_level: str,
) -> None:
    """Runs a production node. Several can share one MySQL."""
    configure_logging(log_format, log_level)
    host, _, port = listen.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter("give HOST:PORT, such as 127.0.0.1:8420", param_hint="--listen")
    if bool(tls_cert) != bool(tls_key):
        raise click.UsageError("give --tls-cert and --tls-key together")
    if advertise and (urlsplit(advertise).scheme not in ("http", "https") or not urlsplit(advertise).hostname):
        raise click.BadParameter("give a URL, such as https://orbit-1.internal:8420", param_hint="--advertise")
    tls, peer_tls = _tls(tls_cert, tls_key, tls_ca)
    if tls is None and not behind_proxy and not _is_loopback(host.strip("[]")):
        raise click.UsageError("off loopback, tokens need TLS: give --tls-cert and --tls-key, or --behind-proxy")
    run_job(database, _check)
    bound = _bind(host.strip("[]"), int(port))
    reachable = socket.getfqdn() if ipaddress.ip_address(bound.getsockname()[0]).is_unspecified else host
    url = advertise or f"{'https' if tls else 'http'}://{reachable}:{bound.getsockname()[1]}"
    _run(
        partial(node.serve, Database(database), bound, url, lease, tls, peer_tls, lambda: log.info("ready at %s", url))
    )


async def _check(connection: Connection) -> None:
    for concern in await migrations.check(connection):
        log.warning("%s", concern)
    await cluster.halt_if_reloaded(connection)


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise click.ClickException(f"cannot listen on {host}:{port} ({error.strerror}): choose another port") from None


def _tls(
    cert: str | None, key: str | None, authority: str | None
) -> tuple[ssl.SSLContext | None, ssl.SSLContext | None]:
    try:
        context = None
        if cert is not None:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(cert, key)
        return context, context_trusting(authority) if authority else None
    except OSError as error:
        raise click.ClickException(f"cannot load the TLS files, which must be PEM and match: {error}") from None


def _run(serving: Callable[[], Awaitable[None]]) -> None:
    try:
        trio.run(serving)
    except ExceptionGroup:
        log.exception("the node gave up")
        raise SystemExit(1) from None
