"""A private MySQL 8.4 or MariaDB that needs neither Docker nor root, and scratch databases on any server."""

import getpass
import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pymysql

from orbit_bench.rig.process import LOOPBACK, Process, free_port
from orbit_bench.rig.programs import install_from_conda_forge, provide

SERIES = "8.4"
# The binary log and fsync on commit stay on, as in production.
SMALL_FOOTPRINT = ("--performance-schema=OFF", "--innodb-redo-log-capacity=64M", "--max-connections=1000")
PRODUCTION = (
    "--performance-schema=ON",
    "--innodb-buffer-pool-size=512M",
    "--innodb-redo-log-capacity=1G",
    "--innodb-log-writer-threads=OFF",
    "--innodb-flush-log-at-trx-commit=1",
    "--sync-binlog=1",
)


def connect(url: str) -> "pymysql.Connection[Any]":
    """An autocommit connection to `mysql://user:password@host:port[/name]`."""
    parts = urlsplit(url)
    return pymysql.connect(
        host=parts.hostname,
        port=parts.port or 3306,
        user=unquote(parts.username or ""),
        password=unquote(parts.password or ""),
        database=unquote(parts.path[1:]) or None,
        autocommit=True,
        read_timeout=60,
        ssl_disabled=True,  # So that a proxy can read the statements.
    )


def query(url: str, sql: str, parameters: Sequence[object] | None = None) -> list[tuple[Any, ...]]:
    with connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall())


def create_database(server_url: str) -> str:
    """Create an empty database with a random name, and return its URL."""
    name = f"orbit_scratch_{secrets.token_hex(8)}"
    query(server_url, f"CREATE DATABASE {name}")
    return urlsplit(server_url)._replace(path=f"/{name}").geturl()


@contextmanager
def scratch_database(server_url: str) -> Iterator[str]:
    url = create_database(server_url)
    try:
        yield url
    finally:
        name = urlsplit(url).path[1:]
        with connect(server_url) as connection, connection.cursor() as cursor:
            # A transaction that was left open would hold up the DROP.
            cursor.execute("SELECT id FROM information_schema.processlist WHERE db = %s", [name])
            for (session,) in cursor.fetchall():
                with suppress(pymysql.OperationalError):
                    cursor.execute("KILL %s", [session])
            cursor.execute(f"DROP DATABASE IF EXISTS {name}")


class Server(Process):
    """A server on loopback whose `root` has no password. Its data survives a restart."""

    def __init__(self, folder: Path, program: Sequence[str], options: Sequence[str], port: int) -> None:
        self.port = port or free_port()
        self.url = f"mysql://root@{LOOPBACK}:{self.port}"
        self.data = folder / "data"
        # A relative socket path lands in the data folder, and cannot be too long.
        network = [f"--bind-address={LOOPBACK}", f"--port={self.port}", "--socket=mysql.sock"]
        super().__init__("mysqld", [*program, *network, *options], folder)

    def is_ready(self) -> bool:
        try:
            return bool(query(self.url, "SELECT 1"))
        except pymysql.OperationalError:
            return False


class Mysqld(Server):
    """`options` override the defaults."""

    def __init__(self, folder: Path, *options: str, port: int = 0) -> None:
        super().__init__(folder, _mysqld(folder / "data"), ["--mysqlx=OFF", *SMALL_FOOTPRINT, *options], port)
        if not self.data.exists():
            shutil.copytree(empty_data_folder(), self.data)


class Mariadbd(Server):
    """The system's MariaDB, since conda-forge has none."""

    def __init__(self, folder: Path, *options: str) -> None:
        program = shutil.which("mariadbd", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        if program is None:
            raise RuntimeError("MariaDB is not installed: on Debian, install mariadb-server-core")
        place = _place(folder / "data")
        super().__init__(folder, [program, *place], ["--max-connections=1000", *options], 0)
        if not self.data.exists():
            _run("mariadb-install-db", *place, "--auth-root-authentication-method=normal", "--skip-test-db")


def client_programs() -> Path:
    """The folder of `mysql` and `mysqldump`. The first call installs them."""
    return provide(_cache() / "client", SERIES, partial(install_from_conda_forge, f"mysql-client {SERIES}.*")) / "bin"


def empty_data_folder() -> Path:
    """Copying this is much quicker than initialising another. The first call installs the server."""
    return provide(_cache() / "data", SERIES, _initialise)


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "orbit", f"mysql-{SERIES}")


def _mysqld(data: Path) -> list[str]:
    prefix = provide(_cache() / "server", SERIES, partial(install_from_conda_forge, f"mysql-server {SERIES}.*"))
    return [str(prefix / "bin" / "mysqld"), *_place(data)]


def _place(data: Path) -> list[str]:
    return ["--no-defaults", f"--user={getpass.getuser()}", f"--datadir={data}"]


def _run(*command: str) -> None:
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{run.stdout}{run.stderr}")


def _initialise(data: Path) -> None:
    _run(*_mysqld(data), "--initialize-insecure", *SMALL_FOOTPRINT)
    (data / "auto.cnf").unlink()  # Each copy then gets a server id of its own, as replication requires.
