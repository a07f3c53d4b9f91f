"""Workflows across the death and the replacement of real nodes."""

from datetime import UTC, datetime

from tests.support import eventually
from tests.workflows.helpers import Instance, at, poll, publish, start, task, timer

HANDLERS = """
from pathlib import Path
from orbit_sdk import App, current_task

app = App()

@app.task
def work(step: str) -> dict:
    task = current_task()
    while step == "ask" and not Path("node-is-dead").exists():
        task.sleep(0.01)
    print(f"called {step} {task.workflow_id}\\n", end="", flush=True)
    return {"status": "PENDING"}
"""


def test_fresh_processes_carry_on_with_the_original_times(launch, node):
    worker = launch.worker(node, HANDLERS)
    steps = {"ask": poll(3600, input="ask", timeout_ms=7_200_000), "go": {"kind": "SIGNAL", "signal": "go"}}
    flow = start(node.api, {**steps, "nap": timer(1, after=["go"]), "next": task("next", after=["nap"])})
    eventually(lambda: list(node.api.items("/v1/tasks", state="RUNNING")))
    deadline = flow.step("ask")["deadline"]
    due = at(flow.signal()["settled_at"]).timestamp() + 1

    node.kill()
    (worker.folder / "node-is-dead").touch()
    eventually(lambda: "called ask" in worker.log and datetime.now(UTC).timestamp() > due)
    node.start()

    eventually(lambda: flow.states().get("next") == "SUCCEEDED" and flow.step("ask")["wake_at"])
    assert abs(at(flow.step("nap")["wake_at"]).timestamp() - due) < 1e-5
    assert (flow.step("ask")["deadline"], flow.step("ask")["rounds"]) == (deadline, 1)
    assert len(list(node.api.items("/v1/tasks"))) == worker.log.count("called") == 2


def test_a_node_that_starts_while_the_old_one_drains_creates_no_step_twice(launch, mysql_url):
    old = launch.serve(mysql_url)
    new = launch.serve(mysql_url, beside=old)
    worker = launch.worker(old, HANDLERS, env={"ORBIT_URL": f"{old.url},{new.url}"})
    steps = {"nap 0": timer(0)}
    for number in range(1, 4):
        steps[f"work {number}"] = task(str(number), after=[f"nap {number - 1}"])
        steps[f"nap {number}"] = timer(0.3, after=[f"work {number}"])
    publish(old.api, steps)
    started = old.api.post("/v1/workflows/batch", {"workflows": [{"definition": "flow"}] * 30})["items"]

    assert old.stop() == 0

    eventually(lambda: len(list(new.api.items("/v1/workflows", state="SUCCEEDED"))) == 30)
    for receipt in started:
        assert [step["name"] for step in Instance(new.api, receipt["id"]).list("steps")] == list(steps)
    calls = [line for line in worker.log.splitlines() if line.startswith("called")]
    assert len(calls) == len(set(calls)) == 90
