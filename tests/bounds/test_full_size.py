"""Large loads on a real node and MySQL. Each must finish inside the default memory budget, with no rebuild."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from orbit_bench.faults.flood import flood
from orbit_bench.rig.api import Api
from orbit_bench.rig.deployment import Deployment
from orbit_bench.rig.memory import MemorySampler
from orbit_bench.rig.mysql import query
from orbit_bench.rig.node import admin
from orbit_bench.rig.waiting import eventually
from orbit_sdk import App
from orbit_sdk.credentials import load_credentials

pytestmark = [pytest.mark.soak, pytest.mark.parametrize("times", [1, 3])]

BUDGET_MIB = 1024
MEGABYTE = Random(0).randbytes(500_000).hex()
APP = f"{__name__}:app"
app = App()


@app.task
def large_result() -> str:
    return MEGABYTE


@app.task
def doubtful(text: str) -> None:
    raise RuntimeError(text)


@pytest.fixture
def orbit(tmp_path, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    with Deployment(tmp_path) as orbit:
        orbit.database, orbit.rebuilds = orbit.new_database(), 0
        orbit.dev(orbit.database)
        with MemorySampler(orbit.node.memory_mib) as memory:
            yield orbit
        print(f"{request.node.name}: peak {memory.peak():.0f} MiB")
        assert memory.peak() < BUDGET_MIB
        assert query(orbit.database, "SELECT MAX(epoch) FROM orbit_namespaces")[0][0] == 1 + orbit.rebuilds


def count(orbit, state):
    return orbit.api.get("/v1/queues/default")["counts"][state]


def wait_until(condition):
    eventually(lambda: time.sleep(0.5) or condition(), timeout=900)


def rebuild(orbit):
    orbit.rebuilds += 1
    orbit.api.request("POST", "/v1/node/actors/namespace/restart", {"kill": True})
    wait_until(lambda: orbit.api.get("/v1/node")["state"] == "serving")


def test_large_instances_wake_together(orbit, times):
    steps = {"start": {"kind": "SIGNAL", "signal": "start"}}
    steps["sleep"] = {"kind": "TIMER", "until": {"$ref": ["steps", "start"]}, "after": ["start"]}
    steps["take"] = {"kind": "SIGNAL", "signal": "data", "after": ["sleep"]}
    orbit.api.post("/v1/workflow-definitions", {"name": "flow", "steps": steps})
    ids = [orbit.api.post("/v1/workflows", {"definition": "flow"})["id"] for _ in range(100 * times)]
    for each in ids:
        for _ in range(16):
            orbit.api.post(f"/v1/workflows/{each}/signals", {"name": "data", "payload": MEGABYTE})
    until = (datetime.now(UTC) + timedelta(seconds=45 * times)).isoformat()
    for each in ids:
        orbit.api.post(f"/v1/workflows/{each}/signals", {"name": "start", "payload": until})

    wait_until(lambda: not orbit.api.get("/v1/workflows", state="RUNNING", limit=1)["items"])

    assert sum(1 for _ in orbit.api.items("/v1/workflows", state="SUCCEEDED")) == len(ids)


def test_a_bulk_retry_of_large_inputs(orbit, times):
    for _ in range(100 * times):
        orbit.client.submit_many("job", [MEGABYTE] * 10)
    orbit.client.cancel_tasks(state="QUEUED")

    assert len(orbit.client.retry_tasks(state="CANCELLED").task_ids) == count(orbit, "ready") == 1000 * times


def test_collecting_large_results(orbit, times):
    def sent():
        return int(query(orbit.database, "SHOW GLOBAL STATUS LIKE 'Bytes_sent'")[0][1])

    handles = orbit.client.submit_many(large_result, [None] * 1000 * times)
    orbit.start_worker(APP, 16)
    wait_until(lambda: count(orbit, "succeeded") == len(handles))
    before = sent()

    assert set(orbit.client.results(handles)) == {MEGABYTE}

    print(f"MySQL sent {(sent() - before) / 1e9:.2f} GB")
    assert sent() - before < 2 * len(handles) * len(MEGABYTE)


def test_many_uncertain_tasks_at_a_restart(orbit, times):
    for _ in range(100 * times):
        orbit.client.submit_many(doubtful, ["x" * 900] * 1000)
    orbit.start_worker(APP, 200)
    wait_until(lambda: count(orbit, "reconciling") == 100_000 * times)

    rebuild(orbit)

    assert count(orbit, "reconciling") == 100_000 * times


def test_rebuilds_do_not_add_up(orbit, times):
    for _ in range(600 if times == 1 else 1400):  # Three times as many would be past the budget, and refused.
        orbit.api.post("/v1/tasks/batch", {"tasks": [{"handler": "job"}] * 1000})
    rebuild(orbit)
    first = orbit.node.memory_mib()

    for _ in range(6):
        rebuild(orbit)

    assert orbit.node.memory_mib() < 1.3 * first


def test_many_versions_of_a_definition(orbit, times):
    for number in range(2000 * times):
        step = {"kind": "TASK", "handler": "job", "input": [number, MEGABYTE[:50_000]]}
        published = orbit.api.post("/v1/workflow-definitions", {"name": "flow", "steps": {"only": step}})

    assert published["version"] == 2000 * times


def test_a_quiet_namespace_beside_a_flood(orbit, times):
    file = orbit.root / "quiet.json"
    admin("bootstrap", "--database", orbit.database, "--namespace", "quiet", "--output", file)
    quiet, waits = Api(orbit.node.url, load_credentials(None, None, None, file).token), []
    quiet.get("/v1/queues")

    with ThreadPoolExecutor(1) as pool:
        flooding = pool.submit(flood, orbit.api, "default", 100_000 * times, 10)
        while not flooding.done():
            began = time.monotonic()
            quiet.post("/v1/tasks", {"handler": "job"})
            waits.append(time.monotonic() - began)
            time.sleep(0.05)

    print(
        f"median {statistics.median(waits) * 1000:.0f} ms beside {flooding.result().accepted / 10:.0f} tasks a second"
    )
    assert flooding.result().unexpected_replies == []
