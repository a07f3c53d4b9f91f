"""`orbit worker` against a real node: handlers, cancellation, leases and lost links."""

import os

import pytest

from tests.support import Proxy, eventually
from tests.worker.conftest import HANDLERS, LEASE_SECONDS, Desk


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.parametrize(("backend", "other"), [("asyncio", "trio"), ("trio", "asyncio")])
def test_a_worker_serves_cancels_and_drains(desk, tmp_path, backend, other):
    worker = desk.worker("--capacity", 50, BACKEND=backend)
    assert desk.run("repeat", {"big": 2**80})["result"] == {"big": 2**80}
    first, second = desk.run("note_async"), desk.run("note_sync")
    assert second["result"] == [first["id"], second["id"]]
    assert f'App(backend="{other}")' in desk.run("wrong_library")["error"]["message"]
    assert desk.run("exit_in_subtask")["state"] == "RECONCILING"
    meetings = [desk.submit("meet") for _ in range(40)]
    assert {desk.rested(id)["result"] for id in meetings} == set(range(40))

    for handler in ("await_file_safely", "sleep_politely"):
        id, _ = desk.start(handler, str(tmp_path / "never"))
        desk.api.post(f"/v1/tasks/{id}/cancel")
        assert desk.rested(id)["state"] == "CANCELLED"

    running, _ = desk.start("await_file", str(tmp_path / "go"))
    worker.child.terminate()
    eventually(lambda: any(w["draining"] for w in desk.api.items("/v1/workers") if desk.queue in w["queues"]))
    waiting = desk.submit("echo")
    (tmp_path / "go").touch()
    assert worker.wait() == 0
    assert (desk.task(running)["state"], desk.task(waiting)["state"]) == ("SUCCEEDED", "QUEUED")
    assert (worker.log.count("journal opened"), worker.log.count("journal closed")) == (1, 1)


def test_blocking_the_loop_and_cutting_the_link_lose_no_lease(desk):
    with Proxy(desk.node.port) as proxy:
        desk.worker(ORBIT_URL=proxy.route(desk.node.url))
        id = desk.submit("block_loop", LEASE_SECONDS + 0.2)
        eventually(lambda: desk.task(id)["state"] == "RUNNING")
        proxy.cut()
        task = desk.rested(id)
    assert (task["state"], task["attempt_count"]) == ("SUCCEEDED", 1)


def test_an_outage_ends_a_stubborn_process_and_loses_none_of_its_results(desk, tmp_path):
    with Proxy(desk.node.port) as proxy:
        desk.worker(ORBIT_URL=proxy.route(desk.node.url))
        stubborn, pid = desk.start("ignore_cancellation", str(tmp_path / "never"))
        finishing, _ = desk.start("await_file", str(tmp_path / "go"))
        proxy.cut(refuse=True)
        (tmp_path / "go").touch()
        eventually(lambda: not alive(pid))
        assert desk.rested(finishing)["state"] == "RECONCILING"
        proxy.restore()
        eventually(lambda: desk.task(finishing)["result"] == "done")
        assert desk.task(stubborn)["state"] == "RECONCILING"
        assert desk.run("pid")["result"] != pid


def test_a_silent_node_is_left_for_the_next_url(desk, tmp_path):
    with Proxy(desk.node.port) as proxy:
        worker = desk.worker(ORBIT_URL=f"{proxy.route(desk.node.url)},{desk.node.url}")
        id, _ = desk.start("await_file", str(tmp_path / "go"))
        proxy.silence()
        eventually(lambda: f"Connected to {desk.node.url}" in worker.log)
        (tmp_path / "go").touch()
        assert desk.rested(id)["state"] == "SUCCEEDED"


def test_a_process_whose_handler_ignores_cancellation_is_drained_and_replaced(desk, tmp_path):
    worker = desk.worker()
    innocent, pid = desk.start("await_file", str(tmp_path / "go"))
    stuck = desk.submit("ignore_cancellation", str(tmp_path / "never"), policy={"attempt_timeout_ms": 500})
    eventually(lambda: "ignores cancellation" in worker.log)
    (tmp_path / "go").touch()
    assert desk.rested(innocent)["state"] == "SUCCEEDED"
    assert desk.rested(stuck)["state"] == "RECONCILING"
    assert desk.run("pid")["result"] != pid
    eventually(lambda: not alive(pid))


def test_the_end_of_grace_interrupts_what_is_left(desk, tmp_path):
    worker = desk.worker("--grace", "100ms")
    ids = [desk.start(name, str(tmp_path / "never"))[0] for name in ("await_file", "ignore_cancellation")]
    assert worker.stop() == 0
    assert [desk.rested(id)["state"] for id in ids] == ["RECONCILING"] * 2


def test_a_crashed_process_is_restarted_and_none_outlives_the_supervisor(desk):
    worker = desk.worker()
    pid = desk.run("pid")["result"]
    desk.submit("crash")
    eventually(lambda: "exited with status 9" in worker.log)
    assert desk.run("pid")["result"] != pid
    worker.child.kill()
    eventually(lambda: not any(desk.queue in w["queues"] for w in desk.api.items("/v1/workers")))


def test_reload_survives_a_broken_edit(desk):
    worker = desk.worker("--reload")
    assert desk.run("echo", 1)["result"] == 1
    (worker.folder / "handlers.py").write_text("def broken(:")
    eventually(lambda: "Waiting for the code to change" in worker.log)
    (worker.folder / "handlers.py").write_text(HANDLERS.replace("return value", "return value + 1"))
    assert desk.run("echo", 1)["result"] == 2


def test_a_span_continues_the_submitters_trace(desk):
    setup = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
trace.set_tracer_provider(TracerProvider())

@app.task
def parent_span():
    return trace.get_current_span().parent.span_id
"""
    desk.worker(source=HANDLERS + setup)
    assert desk.run("parent_span", traceparent=f"00-{1:032x}-{42:016x}-01")["result"] == 42


def test_mistakes_get_one_line_that_names_the_fix(desk):
    cases = {
        "No module 'nowhere'": desk.serve("nowhere:app", "--processes", 2),
        "add `app = App()`": desk.worker(source="x = 1"),
        "check ORBIT_TOKEN": desk.worker(ORBIT_TOKEN="wrong"),
    }
    for fix, worker in cases.items():
        assert worker.wait() == 1
        assert worker.log.count(fix) == 1 and "Traceback" not in worker.log


def test_revoking_its_token_stops_a_busy_worker_and_runs_nothing_twice(desk, tmp_path):
    token = desk.api.post("/v1/tokens", {"name": "worker", "scopes": ["workers:connect", "workers:consume"]})
    worker = desk.worker(ORBIT_TOKEN=token["token"])
    id, _ = desk.start("await_file", str(tmp_path / "never"))

    desk.api.post(f"/v1/tokens/{token['id']}/revoke")
    waiting = desk.submit("echo")

    assert worker.wait() == 1
    assert "revoked" in worker.log and "Traceback" not in worker.log and token["token"] not in worker.log
    task = desk.rested(id)
    assert (task["state"], task["attempt_count"], desk.task(waiting)["state"]) == ("RECONCILING", 1, "QUEUED")


def test_a_worker_waits_for_its_node(desk):
    with Proxy(desk.node.port) as proxy:
        proxy.cut(refuse=True)
        worker = desk.worker(ORBIT_URL=proxy.route(desk.node.url))
        eventually(lambda: "Still trying" in worker.log)
        proxy.restore()
        assert desk.run("echo", 1)["result"] == 1


def test_a_thawed_workers_late_report_settles_its_task(desk, tmp_path):
    worker = desk.worker()
    id, pid = desk.start("ignore_cancellation", str(tmp_path / "go"))
    worker.freeze()
    assert desk.rested(id)["state"] == "RECONCILING"
    (tmp_path / "go").touch()
    worker.thaw()
    eventually(lambda: desk.task(id)["result"] == "done")
    assert desk.run("pid")["result"] == pid


def test_tls_needs_a_trusted_certificate(launch, tls, tmp_path):
    desk = Desk(launch.serve(f"sqlite:///{tmp_path}/orbit.db", tls=tls), launch)
    doubting = desk.worker(ORBIT_CA_FILE="")
    desk.worker()
    assert desk.run("echo", 1)["result"] == 1
    eventually(lambda: "Set ORBIT_CA_FILE" in doubting.log)
    assert doubting.stop() == 0
