"""`orbit dev` and `orbit serve`."""

import errno
import ipaddress
import logging
import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

import click
import trio

from orbit.cli.common.logs import configure_logging, log_options
from orbit.cli.server import credentials
from orbit.cli.server.databases import database_option, run_job
from orbit.cli.server.node_process import NodeSettings, load_tls, run_node
from orbit.cli.server.supervisor import Supervisor
from orbit.domain.base import MILLISECOND
from orbit.domain.memory import DEFAULT_BUDGET, SMALLEST_BUDGET
from orbit.store import cluster, migrations
from orbit.store.database import sqlite_url
from orbit.store.sql import Connection
from orbit_sdk.durations import parse_ms

log = logging.getLogger("orbit")

DEFAULT_PORT = 8420
MOST_PROCESSES = 32
PORT_ERRORS = (errno.EADDRINUSE, errno.EACCES, errno.ERANGE)
existing_file = click.Path(exists=True, dir_okay=False)


def _lease(context: click.Context, parameter: click.Parameter, text: str) -> int:
    try:
        milliseconds = parse_ms(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if not 500 <= milliseconds <= 3_600_000:
        raise click.BadParameter("give a duration from 500ms to 1h")
    return milliseconds * MILLISECOND


def _memory(context: click.Context, parameter: click.Parameter, text: str) -> int:
    given = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([MG])(?:i?B|i)?", text, re.IGNORECASE)
    size = int(float(given[1]) * (1 << 20 if given[2] in "Mm" else 1 << 30)) if given else 0
    if size < SMALLEST_BUDGET:
        raise click.BadParameter(f"give a size of at least {SMALLEST_BUDGET >> 20}MiB, such as 768MiB or 2GiB")
    return size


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
    run_node(NodeSettings(database, lease, log_format, log_level), bound, url, lambda: click.echo(ready))


@click.command()
@database_option
@click.option("--listen", default=f"127.0.0.1:{DEFAULT_PORT}", show_default=True, metavar="HOST:PORT")
@click.option("--advertise", metavar="URL", help="Where other nodes reach this one. Defaults to the listening address.")
@click.option("--tls-cert", type=existing_file, help="A PEM certificate chain.")
@click.option("--tls-key", type=existing_file, help="Its PEM private key.")
@click.option("--tls-ca", type=existing_file, envvar="ORBIT_CA_FILE", help="Who signs the other nodes' certificates.")
@click.option("--behind-proxy", is_flag=True, help="Allow plain HTTP off loopback, since a proxy in front does TLS.")
@click.option(
    "--processes",
    default=1,
    show_default=True,
    type=click.IntRange(1, MOST_PROCESSES),
    help="How many nodes to run behind the port. If several, each also takes one of the ports after it.",
)
@click.option(
    "--memory", default=f"{DEFAULT_BUDGET >> 30}GiB", show_default=True, callback=_memory, help="Each process's budget."
)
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
    processes: int,
    memory: int,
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
    if advertise and (fault := _fault_of_address(advertise, has_tls=bool(tls_cert))):
        raise click.BadParameter(fault, param_hint="--advertise")
    settings = NodeSettings(database, lease, log_format, log_level, tls_cert, tls_key, tls_ca, memory)
    tls, _ = load_tls(settings)
    if tls is None and not behind_proxy and not _is_loopback(host.strip("[]")):
        raise click.UsageError("off loopback, tokens need TLS: give --tls-cert and --tls-key, or --behind-proxy")
    run_job(database, _check)
    bound = _bind(host.strip("[]"), int(port))
    reachable = socket.getfqdn() if ipaddress.ip_address(bound.getsockname()[0]).is_unspecified else host
    url = advertise or f"{'https' if tls else 'http'}://{reachable}:{bound.getsockname()[1]}"
    if processes == 1:
        run_node(settings, bound, url, lambda: log.info("ready at %s", url))
        return
    private = {}
    for number in range(1, processes + 1):
        if int(port) or advertise:
            own = _bind(host.strip("[]"), bound.getsockname()[1] + number, f"process {number} needs it, so ")
        else:
            own = _bind(host.strip("[]"), 0)
        private[_shift_port(url, own.getsockname()[1] - bound.getsockname()[1])] = own
    raise SystemExit(trio.run(Supervisor(settings, bound, url, private).run))


def _fault_of_address(url: str, has_tls: bool) -> str | None:
    """Only other nodes use the address, so a wrong one would otherwise show only once one of them forwards."""
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or "," in url:
            raise ValueError
    except ValueError:
        return "give one URL, such as https://orbit-1.internal:8420"
    if parts.path.strip("/"):
        return "give this node's own URL, with no path: other nodes do not go through a proxy's prefix"
    if parts.hostname in ("0.0.0.0", "::"):
        return f"give a name or address at which other nodes reach this machine, and not {parts.hostname}"
    if has_tls and parts.scheme == "http":
        return "this node serves only TLS, so give an https:// URL"
    return None


def _shift_port(url: str, by: int) -> str:
    parts = urlsplit(url)
    port = (parts.port or (443 if parts.scheme == "https" else 80)) + by
    if port > 65535:
        raise click.BadParameter("give a port that has one after it for each process", param_hint="--advertise")
    host = parts.netloc.rpartition(":")[0] if parts.port else parts.netloc
    return parts._replace(netloc=f"{host}:{port}").geturl()


async def _check(connection: Connection) -> None:
    for concern in await migrations.check(connection):
        log.warning("%s", concern)
    await cluster.halt_if_reloaded(connection)


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _bind(host: str, port: int, why: str = "") -> socket.socket:
    try:
        if port > 65535:
            raise OSError(errno.ERANGE, "there is no such port")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        fix = f"{why}choose another port" if error.errno in PORT_ERRORS else "give an address of this machine"
        raise click.ClickException(f"cannot listen on {host}:{port} ({error.strerror}): {fix}") from None
