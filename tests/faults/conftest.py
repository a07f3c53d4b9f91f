from contextlib import ExitStack

import pytest

from orbit_bench.faults.stage import Stage
from orbit_bench.faults.workload import CallLedger
from tests.support.processes import watched

# Long enough that a busy machine causes no takeover, and short enough that a real one is quick.
LEASE_SECONDS = 10


class Theatre(ExitStack):
    """Keeps one stage for test after test, since a stage takes longer to build than most tests take to run."""

    stage = None

    def open(self, folder):
        if self.stage is None:
            self.callback(setattr, self, "stage", None)
            self.stage = self.enter_context(Stage(folder(), LEASE_SECONDS, tls=True))
        self.stage.wait_until_whole()
        return self.stage


@pytest.fixture(scope="package")
def theatre():
    with Theatre() as theatre:
        yield theatre


@pytest.fixture
def stage(theatre, tmp_path_factory, request):
    """Two nodes and two workers over TLS, on a MySQL of their own. A test leaves it whole, unless it fails."""
    stage, failures = theatre.open(lambda: tmp_path_factory.mktemp("stage")), request.session.testsfailed
    processes = [process for side in stage.sides for process in (side.node, side.worker)]
    watched.extend(processes)
    yield stage
    for process in processes:
        watched.remove(process)
    if request.session.testsfailed > failures:
        theatre.close()


@pytest.fixture
def ledger(tmp_path):
    return CallLedger(tmp_path / "calls")
