"""The limits that cost memory, all at once, on a real node and MySQL with the default budget."""

import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from orbit_sdk import App
from tests.bounds import stalled
from tests.bounds.test_full_size import MEGABYTE, orbit, rebuild, wait_until  # noqa: F401
from tests.workflows.helpers import SAFE, paged, ref, task, wait

pytestmark = pytest.mark.soak

app = App()


@app.task(name="work")
def work(given: object) -> str | None:
    return MEGABYTE if given == "large" else None


@app.task(name="source")
def source(given: dict) -> dict:
    number = given["cursor"] or 0
    return {"items": [MEGABYTE], "next_cursor": number + 1 if number < 49 else None}


def accepted(orbit, path, body):  # noqa: F811
    """Past the budget a request may be refused, and is then sent again."""
    while True:
        with suppress(ConnectionError):
            if (reply := orbit.api.request("POST", path, body)).status != 429:
                assert reply.status < 300, reply.body[:1000]
                return reply.json
        time.sleep(0.5)


def test_the_limits_together(orbit):  # noqa: F811
    def note(stage):
        print(f"{time.strftime('%X')} {stage}: {node.memory_mib():.0f} MiB", flush=True)

    api, node = orbit.api, orbit.node
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ThreadPoolExecutor(16) as pool, ExitStack() as sockets:
        list(pool.map(lambda number: api.put(f"/v1/queues/queue-{number}", {}), range(9_999)))
        note("queues")

        steps = {f"step-{number}": task("x" * 700) for number in range(9_797)}
        steps |= {f"large-{number}": task("large", after=["map"]) for number in range(200)}
        steps["map"] = paged(concurrency=10_000)
        steps["gate"] = wait("gate", after=[])
        steps["take"] = wait("data", after=["gate"])
        api.post("/v1/workflow-definitions", {"name": "flow", "steps": steps, "output": ref("input")})
        flow = "/v1/workflows/" + api.post("/v1/workflows", {"definition": "flow", "input": MEGABYTE})["id"]
        for number in range(1023):
            api.post(f"{flow}/signals", {"name": "data", "payload": MEGABYTE if number < 64 else number})
        note("the largest instance")

        full = {"tasks": [{"handler": "unread", "input": MEGABYTE, "policy": SAFE}] * 16}
        list(pool.map(lambda _: accepted(orbit, "/v1/tasks/batch", full), range(24)))
        note("full bodies")

        ids = [each["id"] for each in api.post("/v1/tasks/batch", {"tasks": [{"handler": "idle"}] * 1000})["items"]]
        awaited = api.post("/v1/tasks", {"handler": "work", "input": "large"})["id"]
        for _ in range(245):
            sockets.enter_context(stalled.caller(node, "/v1/tasks/wait", {"ids": ids, "wait_ms": 60_000}))
        for _ in range(2000):
            sockets.enter_context(stalled.caller(node, "/v1/tasks/wait", {"ids": [awaited], "wait_ms": 60_000}))
        for _ in range(20):
            sockets.enter_context(stalled.worker(node, "unread"))
        note("waits and stalled workers")

        orbit.start_worker(f"{__name__}:app", 200)
        for _ in range(7000):
            with suppress(ConnectionError):
                sockets.enter_context(stalled.caller(node, "/v1/tasks", "x" * 60_000, missing=1))
        note("unfinished requests")
        wait_until(lambda: api.get("/v1/queues/default")["counts"]["succeeded"] > 10_097)
        note("the steps")

    rebuild(orbit)
    api.post(f"{flow}/signals", {"name": "gate"})
    wait_until(lambda: api.get(flow)["completed_at"])
    note("the end")

    assert (api.get(flow)["state"], api.get(flow)["output"] == MEGABYTE) == ("SUCCEEDED", True)
