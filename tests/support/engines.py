"""The engine on virtual time. Tests import `Engine` from `orbit.testing.engine`."""

import asyncio
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from orbit.store.schema import VERSIONS
from orbit.testing.engine import Engine
from orbit_bench.rig.mysql import scratch_database
from tests.support.databases import ENGINES


@pytest.fixture(scope="session")
def runner():
    """Runs a coroutine of the store to its end."""
    with closing(asyncio.new_event_loop()) as loop:
        yield loop.run_until_complete
        loop.run_until_complete(asyncio.sleep(0))  # Lets transports close their sockets.


@pytest.fixture(scope="session")
def reused_mysql_url(mysql_server):
    """Emptying tables is much quicker than making them."""
    with scratch_database(mysql_server) as url:
        yield url


async def empty_tables(connection):
    names = [name.decode() for (name,) in await connection.query(connection.dialect.tables)]
    await connection.execute("BEGIN", *(f"DELETE FROM {name}" for name in names if name != VERSIONS.name), "COMMIT")


def start_time():
    """Always at one place in its hour, so that ticks and buckets fall alike in every run. It is later than now."""
    return datetime.now(UTC).replace(minute=10, second=5, microsecond=0) + timedelta(hours=1)


@pytest.fixture
def mysql_engine(reused_mysql_url, runner):
    with Engine(reused_mysql_url, start=start_time(), runner=runner) as engine:
        yield engine
    engine.machine.run_job(empty_tables)


@pytest.fixture(params=ENGINES)
def engine(request):
    """The test runs once on each database. It must leave the schema as it is."""
    return request.getfixturevalue("mysql_engine" if request.param == "mysql" else "fast_engine")


@pytest.fixture
def fast_engine():
    """On SQLite in memory."""
    with Engine(start=start_time()) as engine:
        yield engine
