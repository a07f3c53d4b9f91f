"""The most schedules, workers and instances that a namespace may have, on a real node and MySQL."""

import itertools
import json
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
from wsproto.events import TextMessage

from orbit_bench.rig.node import WorkerProcess
from orbit_sdk import Client
from tests.bounds import stalled
from tests.bounds.test_full_size import APP, MEGABYTE, count, large_result, orbit, rebuild, wait_until  # noqa: F401
from tests.workflows.helpers import wait

pytestmark = pytest.mark.soak


def test_the_most_schedules_come_due_together(orbit):  # noqa: F811
    # Ticks fall on multiples of the interval since 1970, so the first is at `due` and the next is decades away.
    due = datetime.now(UTC).replace(microsecond=0) + timedelta(minutes=3)
    with Client(orbit.node.url, token=orbit.node.token) as client, ThreadPoolExecutor(16) as pool:
        made = pool.map(lambda n: client.create_schedule(f"s{n}", "job", every=due.timestamp()), range(100_000))
        assert {each.next_tick_at for each in made} == {due}

    refused = orbit.api.request("POST", "/v1/schedules", {"name": "more", "interval_ms": 1000, "handler": "job"})
    wait_until(lambda: count(orbit, "ready") >= 100_000)
    print(f"all ticks were committed {datetime.now(UTC) - due} after their time")
    rebuild(orbit)

    assert (refused.status, count(orbit, "ready")) == (429, 100_000)


def test_instances_are_refused_before_they_outgrow_the_budget(orbit):  # noqa: F811
    api, starts = orbit.api, {"workflows": [{"definition": "flow"}] * 1000}
    api.post("/v1/workflow-definitions", {"name": "flow", "steps": {"gate": wait()}})
    first, started, refusals = api.post("/v1/workflows", {"definition": "flow"})["id"], 1, []
    while not refusals:
        reply = api.request("POST", "/v1/workflows/batch", starts)
        items = reply.json.get("items", [reply.json])
        refusals = [each["error"] for each in items if "id" not in each and "memory" in each["error"]["message"]]
        started += sum("id" in each for each in items)
    print(f"{started} instances")

    rebuild(orbit)
    api.post(f"/v1/workflows/{first}/signals", {"name": "go"})

    assert 1_700_000 < started <= 2_000_000
    assert refusals[0]["code"] == "RESOURCE_EXHAUSTED"
    assert api.get(f"/v1/workflows/{first}")["state"] == "SUCCEEDED"


def test_the_most_workers_leave_room_for_callers(orbit):  # noqa: F811
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    workers, sequences = [], itertools.count()

    def renew():
        frame = TextMessage(json.dumps({"type": "renew", "sequence": next(sequences)}))
        for connection, protocol in workers:
            connection.sendall(protocol.send(frame))

    with ExitStack() as sockets:
        for number in range(9000):
            connection, protocol = stalled.worker_with_protocol(orbit.node, "job", capacity=1)
            workers.append((sockets.enter_context(connection), protocol))
            if number % 2000 == 0:
                renew()
        assert sum(1 for _ in orbit.api.items("/v1/workers")) == 9000

        handle = orbit.client.submit(large_result, None)
        late = orbit.start(WorkerProcess(orbit.folder("worker"), orbit.node, APP))
        wait_until(lambda: renew() or "limit of 9000 connected workers" in late.log)
        workers.pop()[0].close()

        assert handle.result(timeout=60) == MEGABYTE
