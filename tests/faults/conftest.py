from contextlib import ExitStack

import pytest

from orbit_bench.faults.cluster import Cluster
from orbit_bench.faults.handlers import CallLedger
from tests.support.processes import watched

# Long enough that a busy machine causes no takeover, and short enough that a real one is quick.
LEASE_SECONDS = 10


class SharedCluster(ExitStack):
    """Keeps one cluster for test after test, since a cluster takes longer to build than most tests take to run."""

    cluster = None

    def open(self, folder):
        if self.cluster is None:
            cluster = self.enter_context(Cluster(folder(), LEASE_SECONDS, tls=True))
            cluster.start_all()
            self.cluster = cluster
            self.callback(setattr, self, "cluster", None)
        try:
            self.cluster.wait_until_healthy()
        except TimeoutError:
            self.close()  # Or every later test would wait for it in vain.
            raise
        return self.cluster


@pytest.fixture(scope="package")
def shared_cluster():
    with SharedCluster() as shared:
        yield shared


@pytest.fixture
def cluster(shared_cluster, tmp_path_factory, request):
    """Two nodes and two workers over TLS, on a MySQL of their own. A test leaves it healthy, unless it fails."""
    cluster, failures = shared_cluster.open(lambda: tmp_path_factory.mktemp("cluster")), request.session.testsfailed
    processes = [process for pair in cluster.pairs for process in (pair.node, pair.worker)]
    watched.extend(processes)
    yield cluster
    for process in processes:
        watched.remove(process)
    if request.session.testsfailed > failures:
        shared_cluster.close()


@pytest.fixture
def ledger(tmp_path):
    return CallLedger(tmp_path / "calls")
