"""For each way in which a queue sticks, the commands name the cause, and the fix that they give works."""

import re
import shlex

import pytest
from click.testing import CliRunner

from orbit.cli.commands.worker import worker
from orbit.cli.main import main
from tests.support import eventually


@pytest.fixture
def api(live_node, point_at):
    point_at(live_node)
    api = live_node.api
    yield api
    api.put("/v1/namespace", {"max_concurrency": None})
    api.put("/v1/queues/served", {"paused": False, "max_concurrency": None, "max_starts_per_second": None})
    api.post("/v1/tasks/cancel", {"filter": {"queue_id": "served", "state": "QUEUED"}})


def orbit(*words):
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def submit(api, handler="echo", **options):
    return api.post("/v1/tasks", {"handler": handler, "queue_id": "served", **options})["id"]


def state(api, task_id):
    return api.get(f"/v1/tasks/{task_id}", wait_ms=60_000)["state"]


def fix_for(code, task_id, queue="served"):
    """The words of the command that both the queue's explanation and the task's give."""
    pattern = rf"- {code}: .*\n(?:  Tasks: .*\n)?  Fix: .*`orbit (.*?)`"
    found = [
        eventually(lambda line=line: re.search(pattern, orbit(*line)))[1]
        for line in [("queues", "explain", "--", queue), ("tasks", "explain", task_id)]
    ]
    assert found[0] == found[1]
    return shlex.split(found[0])


@pytest.mark.parametrize(
    ("code", "task"), [("NO_WORKER", {"handler": "unheard_of"}), ("WRONG_VERSION", {"handler_version": 2})]
)
def test_a_missing_handler(api, code, task):
    command, *arguments = fix_for(code, submit(api, **task))
    assert command == "worker"
    assert worker.make_context(command, arguments).params["queues"] == ("served",)


@pytest.mark.parametrize(
    ("code", "path", "setting"),
    [
        ("PAUSED", "/v1/queues/served", {"paused": True}),
        ("QUEUE_CONCURRENCY", "/v1/queues/served", {"max_concurrency": 0}),
        ("NAMESPACE_QUOTA", "/v1/namespace", {"max_concurrency": 0}),
    ],
)
def test_a_pause_or_a_quota(api, code, path, setting):
    api.put(path, setting)
    task_id = submit(api, input=1)
    orbit(*fix_for(code, task_id))
    assert state(api, task_id) == "SUCCEEDED"


def test_a_rate(api):
    api.put("/v1/queues/served", {"max_starts_per_second": 0.001})
    assert state(api, submit(api, input=1)) == "SUCCEEDED"
    orbit(*fix_for("RATE_LIMIT", submit(api, input=2)))
    assert api.get("/v1/queues/served")["max_starts_per_second"] == 0.002


def test_a_mutex_held_by_an_uncertain_task(api):
    holder = submit(api, "charge", mutex_key="account-7")
    assert state(api, holder) == "RECONCILING"
    task_id = submit(api, input=1, mutex_key="account-7")
    orbit(*["FAILED" if word == "OUTCOME" else word for word in fix_for("MUTEX_HELD", task_id)])
    assert (state(api, holder), state(api, task_id)) == ("FAILED", "SUCCEEDED")


def test_a_fix_quotes_the_queues_name(api):
    name, path = "-it's $(odd)", "/v1/queues/-it's%20$(odd)"
    api.put(path, {"paused": True})
    orbit(*fix_for("PAUSED", submit(api, queue_id=name), name))
    assert not api.get(path)["paused"]
