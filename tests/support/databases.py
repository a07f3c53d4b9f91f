"""One MySQL server for the whole run, and a fresh database for each test."""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from orbit_bench.rig.mysql import SERIES, Mysqld, scratch_database

ENGINES = ["sqlite", "mysql"]
SERVER_URL = pytest.StashKey[str]()


def start_server(stack):
    if url := os.environ.get("ORBIT_TEST_MYSQL_URL"):
        return url
    from docker.errors import DockerException
    from testcontainers.community.mysql import MySqlContainer

    try:
        container = MySqlContainer(f"mysql:{SERIES}", username="root")
    except DockerException:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="orbit-mysql-"))
        return stack.enter_context(Mysqld(Path(folder))).url
    return stack.enter_context(container).get_connection_url()


def server_url(config):
    if SERVER_URL not in config.stash:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        config.stash[SERVER_URL] = start_server(stack)
    return config.stash[SERVER_URL]


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """Under xdist the controlling process owns the server, since it outlives every worker."""
    node.workerinput["mysql_server"] = server_url(node.config)


@pytest.fixture(scope="session")
def mysql_server(pytestconfig):
    """The URL of the shared server. A test that harms its server starts a `Mysqld` of its own."""
    if hasattr(pytestconfig, "workerinput"):
        return pytestconfig.workerinput["mysql_server"]
    return server_url(pytestconfig)


@contextmanager
def fresh_database(request):
    if request.param == "sqlite":
        yield f"sqlite:///{request.getfixturevalue('tmp_path_factory').mktemp('sqlite') / 'orbit.db'}"
    else:
        with scratch_database(request.getfixturevalue("mysql_server")) as url:
            yield url


@pytest.fixture
def mysql_url(mysql_server):
    """An empty MySQL database."""
    with scratch_database(mysql_server) as url:
        yield url


@pytest.fixture(params=ENGINES)
def database_url(request):
    """An empty database: the test runs once on each engine."""
    with fresh_database(request) as url:
        yield url


@pytest.fixture(scope="module", params=ENGINES)
def module_database_url(request):
    with fresh_database(request) as url:
        yield url
