"""Looking at a namespace through a node that does not own it."""

from orbit_sdk import Client
from tests.support import eventually

HANDLERS = """
import time
from pathlib import Path
from orbit_sdk import App

app = App()

@app.task
def hold(_: None) -> str:
    while not Path("release").exists():
        time.sleep(0.02)
    return "undisturbed"
"""


def test_a_restart_through_another_node_interrupts_no_handler(launch, mysql_url, point_at):
    owner = launch.dev(mysql_url)
    other = launch.serve(mysql_url, "--log-level", "debug", beside=owner)
    worker = launch.worker(owner, HANDLERS)

    reply = other.api.request("GET", "/v1/node")
    assert (reply.json["address"], reply.json["state"]) == (owner.url, "serving")
    eventually(lambda: f"request_id={reply.headers['X-Request-Id']}" in other.log)
    assert "GET /v1/node: 200 from the owner" in other.log
    assert b'state="elsewhere"} 1.0' in other.api.request("GET", "/metrics").body

    point_at(other)
    with Client() as client:
        task = client.submit("hold", None)
        eventually(lambda: other.api.get(f"/v1/tasks/{task.id}")["state"] == "RUNNING")
        for kill in (True, False):
            assert other.api.post("/v1/node/actors/workers/restart", {"kill": kill})["state"] in (
                "running",
                "elsewhere",
            )
        (worker.folder / "release").touch()
        assert task.result(60) == "undisturbed"
