"""Real nodes and workers. Each is killed when its test or module ends, and a failed test shows their logs."""

import textwrap

import pytest

from orbit_bench.rig.deployment import Deployment
from tests.support import WorkerProcess, throwaway_tls

LOG_TAIL_CHARACTERS = 6000
watched = []


class Launcher(Deployment):
    """A deployment whose logs a failed test shows."""

    def __init__(self, tmp_path_factory):
        super().__init__(tmp_path_factory.mktemp("launch"))

    def start(self, process):
        watched.append(process)
        self.callback(watched.remove, process)
        return super().start(process)

    def worker(self, node, source, *options, env=None):
        """Run the `app` that the Python text `source` defines. Its working directory is the result's `folder`."""
        folder = self.folder("worker")
        (folder / "handlers.py").write_text(textwrap.dedent(source))
        return self.start(WorkerProcess(folder, node, "handlers:app", *options, env=env or {}))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections += [(f"Log {process.log_path}", process.log[-LOG_TAIL_CHARACTERS:]) for process in watched]
    return report


@pytest.fixture
def launch(tmp_path_factory):
    with Launcher(tmp_path_factory) as launcher:
        yield launcher


@pytest.fixture(scope="module")
def module_launch(tmp_path_factory):
    with Launcher(tmp_path_factory) as launcher:
        yield launcher


@pytest.fixture
def node(database_url, launch):
    """`orbit dev` for this test alone, once on each engine."""
    return launch.dev(database_url)


@pytest.fixture(scope="module")
def module_node(module_database_url, tmp_path_factory):
    """`orbit dev` shared by a module's tests, once on each engine. Keep tests apart by queue or handler name."""
    with Launcher(tmp_path_factory) as launcher:
        yield launcher.dev(module_database_url)


@pytest.fixture
def point_at(monkeypatch):
    """`point_at(node)` makes `Client()` and workers in this process use that node."""

    def point(node):
        for name, value in node.client_env.items():
            monkeypatch.setenv(name, value)

    return point


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    return throwaway_tls(tmp_path_factory.mktemp("tls"))
