import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from orbit_bench.load.workflows.main import main
from orbit_bench.load.workflows.worker import RecordingWorker
from tests.support import run

GUIDE = (Path(__file__).parents[2] / "docs/how-to/load-tools.md").read_text()
DOCUMENTED = re.findall(r"^orbit-workflow-load (.*)", GUIDE, re.MULTILINE)
FIGURES = {
    "chain": {"handler_calls": 60},
    "graph": {"handler_calls": 4, "edges": 4},
    "sleepers": {"sampled": 100},
    "timers": {"early": 0},
}


@pytest.fixture(scope="module")
def node(module_launch):
    return module_launch.dev()


@pytest.fixture(autouse=True)
def _folder_with_a_graph(tmp_path, monkeypatch):
    (tmp_path / "graph.json").write_text(json.dumps({"tasks": {"d": ["b", "c"], "b": ["a"], "c": ["a"], "a": []}}))
    (tmp_path / "cycle.json").write_text(json.dumps({"tasks": {"a": ["a"]}}))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("line", DOCUMENTED, ids=lambda line: line.split()[0])
def test_each_mode_completes(node, line):
    finished = run("orbit-workflow-load", *line.split(), "-node-pid", node.pid, env=node.client_env)

    assert (finished.returncode, finished.stdout.count("\n")) == (0, 1), finished.stdout + finished.stderr
    report = json.loads(finished.stdout)
    assert report.items() >= {"complete": True, "errors": {}, **FIGURES.get(report["mode"], {})}.items()
    if report["mode"] in ("sleepers", "fan-out"):
        assert report["node_mb_peak"] >= report["node_mb_before"] > 10


def errors_of(line):
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == 1, result.output
    return set(json.loads(result.stdout)["errors"])


def test_a_lost_repeated_or_misplaced_call_fails_the_run(node, point_at, monkeypatch):
    point_at(node)
    calls = RecordingWorker.calls
    monkeypatch.setattr(RecordingWorker, "calls", lambda worker: calls(worker)[:0:-1] * 2)

    assert errors_of("graph -file graph.json") == {"MISSING_INVOCATION", "DUPLICATE_INVOCATION", "OUT_OF_ORDER"}


def test_a_run_that_cannot_measure_says_why(node, point_at):
    point_at(node)
    node.api.put("/v1/queues/held", {"paused": True})

    assert errors_of("graph -file cycle.json") == {"INVALID_ARGUMENT"}
    assert errors_of("timers -instances 1000 -delay 1ms") == {"STARTED_AFTER_DUE"}
    assert errors_of("chain -instances 1 -queue held -run-timeout 1s") <= {"WAIT_TIMEOUT", "WORKFLOW_FAILED"}


@pytest.mark.parametrize("safety", ["IDEMPOTENT", "RECONCILE_ONLY"])
def test_every_task_has_the_safety_that_the_report_names(node, safety):
    finished = run("orbit-workflow-load", "fan-out", "-items", 3, "-safety", safety, env=node.client_env)
    report = json.loads(finished.stdout)

    for handler in ("step", "page"):
        tasks = node.api.items("/v1/tasks", handler=f"{report['definition']}.{handler}")
        assert {task["policy"]["safety"] for task in tasks} == {report["settings"]["safety"]} == {safety}
