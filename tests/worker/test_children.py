"""What an attempt starts: it behaves as in plain Python, and ends with the attempt."""

import gc
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import Process, Proxy, eventually
from tests.worker.conftest import Desk

PARENTS = (Path(__file__).parent / "parents.py").read_text()
FIRST_STATE = ["from import", "0." + "6" * 28]


def running(pids):
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found


@pytest.fixture(scope="module")
def served(worker_node, module_launch):
    desk = Desk(worker_node, module_launch)
    desk.process = desk.worker(source=PARENTS)
    return desk


def cancel(desk, id):
    desk.api.post(f"/v1/tasks/{id}/cancel")
    return desk.rested(id)["state"]


def test_children_end_and_exit_as_in_plain_python(served):
    assert served.run("exit_statuses")["result"] == [-signal.SIGTERM, 7, 3 << 8, signal.SIGINT]
    assert "SystemExit" not in served.process.log


@pytest.mark.parametrize("ending", ["return", "raise"])
def test_an_ending_kills_its_own_processes_and_no_others(served, ending):
    other, others = served.start("leave_processes", "sleep")
    id, (_, *pids) = served.start("leave_processes", ending)
    assert served.rested(id)["state"] == {"return": "SUCCEEDED", "raise": "FAILED"}[ending]
    assert (running(pids), running(others)) == ([], others)
    assert not psutil.pid_exists(pids[0]) and not psutil.pid_exists(pids[1])
    assert cancel(served, other) == "CANCELLED"
    assert running(others) == others[:1]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_pools_end_with_the_attempt_that_made_them_unless_they_are_shared(served, method):
    shared = served.run("use_shared")["result"]
    children = served.run("count_children")["result"]
    assert running(served.run("leave_pools", method)["result"]) == []
    assert served.run("count_children")["result"] == children
    assert running(shared) == shared
    assert served.run("use_shared")["result"][:4] == shared[:4]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_async_handlers_own_their_processes_and_their_state(desk, backend):
    worker = desk.worker(source=PARENTS, BACKEND=backend)
    id, pid = desk.start("leave_async_process", False)
    assert (desk.rested(id)["state"], running([pid])) == ("SUCCEEDED", [])
    id, pid = desk.start("leave_async_process", True)
    assert (cancel(desk, id), running([pid])) == ("CANCELLED", [])
    assert [desk.run(name)["result"] for name in ("state", "async_state") * 2] == [FIRST_STATE] * 4
    assert desk.run("settings")["result"] == [list(gc.get_threshold()), True, 0.002]
    assert "own format: hello" in worker.log


def test_a_cancelled_handler_is_reported_only_after_its_thread(served, tmp_path):
    id, _ = served.start("charge_on_thread", str(tmp_path / "go"))
    served.api.post(f"/v1/tasks/{id}/cancel")
    eventually((tmp_path / "go.left").exists)
    assert served.run("state")["state"] == "SUCCEEDED"  # A report for the first would have come before this one.
    assert served.task(id)["state"] != "CANCELLED"
    (tmp_path / "go").touch()
    assert served.rested(id)["state"] == "CANCELLED"


def test_ctrl_c_drains_without_disturbing_children_and_leaves_nothing(desk, tmp_path):
    worker = desk.worker(source=PARENTS)
    assert [desk.run("leave_background_task")["result"] for _ in range(2)] == [False, False]
    (worker.folder / "stop").touch()
    shared = desk.run("use_shared")["result"]
    id, _ = desk.start("wait_in_children", str(tmp_path / "go"))
    os.killpg(worker.pid, signal.SIGINT)
    eventually(lambda: "Draining" in worker.log)
    (tmp_path / "go").touch()
    assert (worker.wait(), desk.task(id)["result"], running(shared)) == (0, 0, [])


@pytest.mark.parametrize("victims", [["worker"], ["supervisor"], ["supervisor", "worker"]], ids=" and ".join)
def test_nothing_outlives_a_killed_worker(desk, victims):
    supervisor = desk.worker(source=PARENTS)
    shared = desk.run("use_shared")["result"]
    _, pids = desk.start("leave_processes", "hang")
    for victim in victims:
        os.kill(supervisor.pid if victim == "supervisor" else pids[0], signal.SIGKILL)
    eventually(lambda: not running(pids + shared))


EMBEDDED = """
import os, trio, orbit_sdk.worker, parents
try:
    trio.run(orbit_sdk.Worker(parents.app).run)
except orbit_sdk.worker.HandlerStuck:
    print("stuck")
    parents.time.sleep(300)
"""


def test_processes_are_gone_when_the_lease_ends_and_when_an_embedded_worker_is_killed(desk, launch):
    folder = launch.folder("embedded")
    (folder / "parents.py").write_text(PARENTS.replace("subprocess.Popen(SLEEP, start_new_session=True)", "None"))
    with Proxy(desk.node.port) as proxy:
        env = desk.node.client_env | desk.env
        cut_off = env | {"ORBIT_URL": proxy.route(desk.node.url)}
        launch.start(Process("cut-off", [sys.executable, "-c", EMBEDDED], folder, cut_off))
        id, (_, *pids) = desk.start("leave_processes", "hang")
        proxy.cut(refuse=True)
        launch.start(Process("killed", [sys.executable, "-c", EMBEDDED], folder, env))
        assert (desk.rested(id)["state"], running(pids)) == ("FAILED", [])
    _, pids = desk.start("leave_processes", "hang")
    os.kill(pids[0], signal.SIGKILL)
    eventually(lambda: not running(pids))


def test_the_harness_calls_handlers_as_a_worker_does(tmp_path):
    (tmp_path / "parents.py").write_text(PARENTS.replace("subprocess.Popen(SLEEP, start_new_session=True)", "None"))
    program = f"""
import psutil
from orbit.testing import Harness
from parents import app

with Harness(app) as orbit:
    for name in ("state", "async_state") * 2:
        assert orbit.client.submit(name).result() == {FIRST_STATE}
    orbit.client.submit("leave_processes", "return").result()
    orbit.client.submit("leave_async_process", False).result()
    assert "sleep" not in [child.name() for child in psutil.Process().children()]
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
