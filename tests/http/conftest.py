import pytest

from orbit_bench.rig.mysql import scratch_database
from tests.support.processes import Launcher


@pytest.fixture(scope="package")
def nodes(mysql_server, tmp_path_factory):
    """The namespace's owner, and a node that forwards to it."""
    with scratch_database(mysql_server) as url, Launcher(tmp_path_factory) as launch:
        owner = launch.serve(url)
        yield owner, launch.serve(url, beside=owner)
