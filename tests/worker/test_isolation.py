"""Isolated handlers: a crash or a hang costs one attempt, and nothing outlives its attempt, worker or lease."""

import os
import signal
import sys

import psutil
import pytest

from orbit.testing import Harness
from orbit_sdk import App, Worker
from orbit_sdk.worker import WorkerError
from tests.support import Process, Proxy, eventually
from tests.worker.conftest import ISOLATED, Desk
from tests.worker.test_children import cancel, running


@pytest.fixture(scope="module")
def served(worker_node, module_launch):
    desk = Desk(worker_node, module_launch)
    desk.process = desk.worker(source=ISOLATED, PYTHONUNBUFFERED="")
    return desk


def test_a_handler_has_its_task_resources_and_logs_in_a_reused_process(served):
    value = {"big": 2**80, "long": "x" * 200_000}
    task = served.run("describe", value, business_key="order-1")
    assert (task["result"], task["progress"]) == ([value, ["first"], True, "order-1", True], 999)
    assert f"task_id={task['id']} handler=describe" in served.process.log
    first, second, worker = (served.run(name)["result"] for name in ("isolated_leak", "isolated_leak", "leak"))
    assert first == second != worker


@pytest.mark.parametrize(("how", "named"), [("segfault", "SIGSEGV"), ("exit", "exited with status 0")])
def test_a_crash_costs_one_attempt(served, tmp_path, how, named):
    neighbours = [served.start(name, str(tmp_path / "go")) for name in ("await_file", "isolated_await_file")]
    task = served.run("crash", how)
    assert (task["state"], task["error"]["code"], running(task["progress"])) == ("RECONCILING", "PROCESS_DIED", [])
    assert named in task["error"]["message"]
    assert ("in crash" in (task["error"].get("traceback") or "")) == (how == "segfault")
    (line,) = (line for line in served.process.log.splitlines() if task["id"] in line)
    assert " ERROR " in line and named in line and f"about to {how}" in served.process.log
    (tmp_path / "go").touch()
    assert [served.rested(id)["result"] for id, _ in neighbours] == [pid for _, pid in neighbours]


def test_a_reconciler_is_isolated_too(served):
    id = served.submit("crash_then_reconcile")
    assert eventually(lambda: served.task(id)["result"]) != served.run("leak")["result"]


def test_a_handler_that_ignores_its_time_out_is_killed_and_the_worker_stays(served):
    worker = served.run("leak")["result"]
    served.run("isolated_leak")
    _, pids = served.start("hang", True, policy={"attempt_timeout_ms": 500, "safety": "IDEMPOTENT", "max_attempts": 1})
    eventually(lambda: not running(pids))
    assert served.run("leak")["result"] == worker
    assert "ignores cancellation" not in served.process.log


def test_cancelling_lets_a_handler_clean_up_and_a_drain_closes_resources(desk, tmp_path):
    worker = desk.worker(source=ISOLATED, BACKEND="trio")
    id, pid = desk.start("wait_async")
    assert (cancel(desk, id), running([pid])) == ("CANCELLED", [])
    assert "cleaned up" in worker.log
    id, pid = desk.start("isolated_await_file", str(tmp_path / "go"))
    for signalled in (worker.pid, pid):
        os.kill(signalled, signal.SIGTERM)
    eventually(lambda: "Draining" in worker.log)
    (tmp_path / "go").touch()
    assert (worker.wait(), desk.task(id)["result"]) == (0, pid)
    assert f"closed in {pid}" in worker.log


def test_a_process_that_cannot_start_costs_no_attempt(desk):
    worker = desk.worker(source=ISOLATED)
    idle = desk.run("isolated_leak")["result"]
    (worker.folder / "broken").touch()
    os.kill(idle, signal.SIGKILL)
    id = desk.submit("isolated_leak")
    eventually(lambda: "exited with status 7" in worker.log)
    (worker.folder / "broken").unlink()
    task = desk.rested(id)
    assert (task["state"], task["attempt_count"]) == ("SUCCEEDED", 1)


@pytest.mark.parametrize("trouble", ["grace", "killed", pytest.param("frozen", marks=pytest.mark.soak), "outage"])
def test_no_process_outlives_its_worker_or_lease(desk, trouble):
    with Proxy(desk.node.port) as proxy:
        supervisor = desk.worker("--grace", "100ms", source=ISOLATED, ORBIT_URL=proxy.route(desk.node.url))
        id, pids = desk.start("hang", trouble != "frozen")
        worker = psutil.Process(pids[0]).parent()
        if trouble == "grace":
            assert supervisor.stop() == 0
        elif trouble == "killed":
            supervisor.child.kill()
            worker.kill()
        elif trouble == "frozen":
            worker.suspend()
        else:
            proxy.cut(refuse=True)
        if trouble != "killed":
            assert desk.rested(id)["state"] == "RECONCILING"
        eventually(lambda: not running(pids))
        if trouble == "frozen":
            worker.resume()
        if trouble in ("frozen", "outage"):
            proxy.restore()
            assert desk.run("leak")["result"] == worker.pid


@pytest.mark.soak
def test_idle_processes_end_but_for_one(desk, tmp_path):
    desk.worker(source=ISOLATED)
    pids = [desk.start("isolated_await_file", str(tmp_path / "go"))[1] for _ in range(3)]
    (tmp_path / "go").touch()
    eventually(lambda: len(running(pids)) == 1, timeout=90)
    assert [desk.run("isolated_leak")["result"]] == running(pids)


def test_an_embedded_worker_finds_its_app(desk, launch):
    folder = launch.folder("embedded")
    (folder / "shop.py").write_text(ISOLATED)
    program = "import trio, orbit_sdk, shop; trio.run(orbit_sdk.Worker(shop.app, max_tasks=1).run)"
    embedded = launch.start(
        Process("embedded", [sys.executable, "-c", program], folder, desk.node.client_env | desk.env)
    )
    child = desk.run("isolated_leak")["result"]
    assert desk.run("leak")["result"] == embedded.pid != child
    assert (embedded.wait(), running([child])) == (0, [])


def test_an_app_that_cannot_be_imported_runs_only_in_a_harness():
    app = App()
    pid = app.task(lambda: os.getpid(), name="pid", isolated=True)
    with pytest.raises(WorkerError, match="no module has the app"):
        Worker(app, url="http://127.0.0.1:1", token="unused")
    with Harness(app) as orbit:
        assert orbit.client.submit(pid).result() == os.getpid()
