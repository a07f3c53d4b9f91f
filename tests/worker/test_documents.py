"""The task examples and the code in the worker pages, run against a real node."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from orbit_bench.rig.process import environment
from tests.support import Process, eventually

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "sdk" / "examples"


def python_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("first_task", r"Count\(words=3, longest='acknowledged'\)"),
        ("payment_capture", r"(.*: Receipt\(captured_cents=1999\)\n){3}"),
        ("urgent_command", r"The command overtook [1-9]\d* of 15"),
    ],
)
def test_example(desk, name, expected):
    desk.serve(f"{name}:app", "--capacity", 1, PYTHONPATH=str(EXAMPLES))
    env = environment(desk.node.client_env | desk.env)
    finished = subprocess.run([sys.executable, EXAMPLES / f"{name}.py"], env=env, capture_output=True, text=True)
    assert re.match(expected, finished.stdout), finished.stderr


def test_the_handlers_of_the_workers_page(desk):
    desk.worker(source=python_in("how-to/workers.md"))
    assert desk.run("add_up", [1, 2, 3])["result"] == 6
    assert desk.run("charge", {"reference": "a", "cents": 5})["result"] == 5
    assert desk.run("make_thumbnail", "a")["result"] == "a.png"


def test_the_protocol_pages_worker_needs_no_sdk(desk, launch):
    source = python_in("reference/worker-protocol.md")
    assert "orbit_sdk" not in source
    env = desk.env | {"ORBIT_URL": desk.node.url, "ORBIT_TOKEN": desk.node.token}
    launch.start(Process("tiny", [sys.executable, "-c", source], launch.folder("tiny"), env))
    for safety in ("IDEMPOTENT", "RECONCILE_ONLY"):
        assert desk.run("shout", "hi", policy={"safety": safety})["result"] == "HI"
    failing = desk.submit("shout", 1)
    eventually(lambda: desk.task(failing)["state"] == "FAILED")
