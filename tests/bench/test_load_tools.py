"""The load tools against a real node, with a proxy that falsifies its answers where a test needs a fault."""

import json
import re
import signal
from pathlib import Path

import pytest

from orbit_bench.rig.process import script
from tests.support import Process, Proxy, eventually, free_port, run

SCOPES = {"queues:read", "tasks:submit", "tasks:read", "workers:connect", "workers:consume"}
DOCUMENTED = re.findall(r"```sh\n(.*)\n```", (Path(__file__).parents[2] / "docs/how-to/load-tools.md").read_text())


@pytest.fixture(scope="module")
def node(module_launch):
    return module_launch.dev()


@pytest.fixture
def proxy(node):
    with Proxy(node.port) as proxy:
        yield proxy


def report_of(node, line, **env):
    finished = run(*line.split(), env={**node.client_env, **env})
    assert finished.stdout.count("\n") == 1, finished.stderr
    report = json.loads(finished.stdout)
    assert finished.returncode == (0 if report["complete"] else 1)
    assert report["attempted"] + report["not_submitted"] == report["settings"]["requests"]
    assert report["accepted"] + report["admission_errors"] == report["attempted"] == report["admission"]["count"]
    assert node.token not in finished.stdout + finished.stderr
    return report


def tasks_of(node, report):
    tasks = node.api.items("/v1/tasks", business_key=report["business_key"])
    return sorted(tasks, key=lambda task: task["input"]["sequence"])


def test_a_sound_node_gives_a_complete_run(node):
    report = report_of(node, DOCUMENTED[0])

    assert (report["complete"], report["errors"], report["unverified"]) == (True, {}, 0)
    assert report["verified_success"] == report["handler_calls"] == report["task_completion"]["count"] == 24
    assert report["authorized_execution"]["max_ms"] >= 100
    assert report["queue"]["max_backlog"] == 2_000_000
    run_id, third = report["run_id"], tasks_of(node, report)[3]
    assert (third["handler"], third["idempotency_key"]) == (f"load.exec.{run_id}", f"orbit-exec-{run_id}-000003")
    assert third["input"] == third["result"] == {"run_id": run_id, "sequence": 3, "duration_ms": 100}
    assert third["policy"]["total_timeout_ms"] == third["policy"]["attempt_timeout_ms"] == 120_000


def test_orbit_load_admits_tasks_and_runs_none(node):
    report = report_of(node, DOCUMENTED[1])
    assert report["complete"]
    assert [task["state"] for task in tasks_of(node, report)] == ["QUEUED"] * 200


@pytest.mark.parametrize(
    ("pattern", "replacement", "failure"),
    [
        (rb'("result":\{[^}]*"sequence":)0', rb"\g<1>7", "RESULT_MISMATCH"),
        (rb'("handler_version":)1(,"state":"SUCCEEDED")', rb"\g<1>2\2", "TASK_MISMATCH"),
        (rb'("max_attempts":)1', rb"\g<1>2", "POLICY_MISMATCH"),
        (rb'("effect_uncertain":)false', rb"\1true ", "EFFECT_UNCERTAIN"),
        (rb'("generation":)1(,"state")', rb"\g<1>2\2", "ATTEMPT_MISMATCH"),
        (rb'("claimed_at":")2', rb"\g<1>1", "TIMESTAMP_MISMATCH"),
    ],
)
def test_a_false_answer_fails_the_run(node, proxy, pattern, replacement, failure):
    proxy.rewrite = lambda chunk: re.sub(pattern, replacement, chunk)
    report = report_of(node, "orbit-exec-load -requests 1 -workers 1", ORBIT_URL=proxy.route(node.url))

    assert (report["complete"], report["errors"]) == (False, {failure: 1})
    assert (report["verified_success"], report["unverified"]) == (0, 1)
    assert report["queue_wait"] == {"count": 0, "p50_ms": None, "p95_ms": None, "p99_ms": None, "max_ms": None}


def test_a_task_granted_twice_fails_the_run(node, proxy):
    def grant_again(chunk):
        token = re.search(rb'"type":"grants".*"token":"([^"]+)"', chunk)
        return chunk + chunk.replace(token[1], token[1][::-1]) if token else chunk

    proxy.rewrite = grant_again
    report = report_of(node, "orbit-exec-load -requests 1 -workers 1", ORBIT_URL=proxy.route(node.url))

    assert (report["handler_calls"], report["duplicate_invocations"], report["verified_success"]) == (2, 1, 0)
    assert (report["complete"], report["errors"]) == (False, {"DUPLICATE_INVOCATION": 1})


def test_a_submit_whose_reply_is_lost_is_not_repeated_and_its_call_is_unconfirmed(node, proxy):
    def lose_first_receipt(chunk):
        if b'{"items":[{"id":' in chunk and not lost:
            lost.append(chunk)
            raise ConnectionAbortedError
        return chunk

    lost = []
    proxy.rewrite = lose_first_receipt
    report = report_of(node, "orbit-exec-load -requests 3 -concurrency 1", ORBIT_URL=proxy.route(node.url))

    assert (report["accepted"], report["verified_success"], report["unconfirmed_handler_calls"]) == (2, 2, 1)
    assert report["errors"] == {"UNAVAILABLE": 1, "UNCONFIRMED_HANDLER_CALL": 1}


def test_a_run_that_times_out_fails_and_leaves_its_queue_paused(node):
    node.api.put("/v1/queues/paused", {"paused": True})
    report = report_of(node, "orbit-exec-load -requests 2 -queue paused -run-timeout 1s")

    assert (report["complete"], report["verified_success"], report["handler_calls"]) == (False, 0, 0)
    assert "RUN_TIMEOUT" in report["errors"]
    assert node.api.get("/v1/queues/paused")["paused"]


def test_an_interrupt_lets_running_handlers_finish_and_cancels_nothing(node, launch, tmp_path):
    node.api.put("/v1/queues/interrupted", {})
    flags = ["-queue", "interrupted", "-requests", 3, "-workers", 1, "-capacity", 1, "-durations", "2s"]
    tool = launch.start(Process("load", [script("orbit-exec-load"), *flags], tmp_path, node.client_env))
    eventually(lambda: any(node.api.items("/v1/tasks", queue_id="interrupted", state="RUNNING")))
    tool.child.send_signal(signal.SIGINT)

    assert tool.wait() == 1
    report = json.loads(tool.log.splitlines()[-1])
    assert "INTERRUPTED" in report["errors"]
    assert {"SUCCEEDED"} <= {task["state"] for task in tasks_of(node, report)} <= {"SUCCEEDED", "QUEUED"}


@pytest.mark.parametrize("missing", sorted(SCOPES))
def test_a_missing_scope_fails_the_run_without_waiting_for_the_deadline(node, missing):
    token = node.api.post("/v1/tokens", {"name": "limited", "scopes": sorted(SCOPES - {missing})})["token"]
    report = report_of(node, "orbit-exec-load -requests 2", ORBIT_TOKEN=token)
    assert (report["complete"], report["verified_success"]) == (False, 0)
    assert set(report["errors"]) == {"PERMISSION_DENIED"}


def test_an_absent_node_is_reported_and_nothing_is_submitted(node):
    report = report_of(node, f"orbit-load -url http://127.0.0.1:{free_port()}")
    assert (report["errors"], report["not_submitted"], report["queue"]) == ({"UNAVAILABLE": 1}, 100, None)
