"""Finding work and closing failures, by command and by client."""

# Fixtures are imported by name.
# ruff: noqa: F401, F811

import json
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from orbit_sdk import Conflict, TaskFailed, WorkflowFailed
from tests.cli.test_commands import orbit
from tests.client import shop
from tests.client.client_fixtures import client, runtime, shop_node


@pytest.fixture
def word():
    """It has no digits, so errors that have it are a group of their own."""
    return uuid.uuid4().hex.translate(str.maketrans("0123456789", "ghijklmnop"))


def failed(client, reason, **options):
    task = client.submit("decline", reason, **options)
    with pytest.raises(TaskFailed):
        task.result(30)
    return task


def line_with(text, result):
    [line] = [line for line in result.stdout.splitlines() if text in line]
    return line


def test_find_shows_how_the_work_ended_and_leads_to_its_retry(orbit, client, word):
    task = failed(client, "no funds", idempotency_key=word)
    retry_id = orbit("tasks retry", task.id).stdout.strip()

    line = line_with("idempotency key", orbit("find", f" {word} "))
    assert all(part in line for part in (task.id, "FAILED", f"retried as {retry_id}"))
    assert json.loads(orbit("find --json", task.id).stdout)["matched_by"] == {task.id: "id", retry_id: "retry"}
    assert task.id not in orbit("find", word.upper(), exits=1).stdout


def test_a_group_of_failures_is_dismissed_and_is_one_entry_in_the_audit(orbit, client, word):
    first, *_ = [failed(client, f"{word} {number}") for number in range(3)]
    group, count, *_ = line_with(word, orbit("failures")).split()
    assert count == "3"
    assert "is dismissed" in orbit("tasks dismiss --reason alone", first.id).stdout
    assert "(alone)" in orbit("tasks dismiss --reason again", first.id).stdout
    assert "too late" in orbit("tasks cancel", first.id).stdout
    assert "Would dismiss 2" in orbit("tasks dismiss --dry-run --failure-group", group).stdout
    assert "Dismissed 2" in orbit("tasks dismiss --yes --reason together --failure-group", group).stdout

    assert word not in orbit("failures").stdout + orbit("tasks list --needs-attention").stdout
    assert "dismissed by" in orbit("find", first.id).stdout
    assert "together" in line_with(group, orbit("audit --action task.dismiss"))
    assert "alone" in line_with("task.dismiss", orbit("audit --target", first.id))
    assert group not in orbit("audit --action workflow").stdout + orbit("audit --token-name nobody").stdout


def test_a_failed_workflow_is_dismissed(orbit, client, word):
    flow = client.start(shop.pay, word)
    with pytest.raises(WorkflowFailed):
        flow.result(30)
    assert "pay" in line_with(word, orbit("failures --workflows"))
    assert "is dismissed" in orbit("workflows dismiss --reason known", flow.id).stdout
    assert word not in orbit("failures --workflows").stdout
    assert flow.get().dismissal.reason == "known"


def test_each_client_searches_dismisses_and_filters_the_audit(runtime, shop_node, client, word):
    alone, named = (failed(client, word, business_key=word).id for _ in range(2))

    async def clear(client):
        assert [task.id for task in (await client.search(word)).tasks] == [named, alone]
        assert (await client.task(alone).dismiss(reason=word)).dismissal.reason == word
        assert (await client.dismiss_tasks(task_ids=[alone, named])).task_ids == [named]

    assert [group.count for group in client.list_task_failures() if group.error.message == word] == [2]
    runtime.run(clear, shop_node.url, shop_node.token)

    assert list(client.list_tasks(business_key=word, needs_attention=True)) == []
    [entry] = client.list_audit(action="task", target=alone)
    assert entry.reason == word
    assert next(iter(client.list_audit(token_name=entry.token_name, created_after=entry.at))).count == 1
    assert list(client.list_audit(target=alone, created_before=datetime.now(UTC) - timedelta(hours=1))) == []


def test_a_task_that_has_not_failed_cannot_be_dismissed(client):
    task = client.submit("echo", 1)
    task.result(30)
    with pytest.raises(Conflict, match="only a FAILED task"):
        task.dismiss()
