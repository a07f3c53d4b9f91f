"""Each cause is named on the first page with its fix, and where the console offers a button, that frees the queue."""

import pytest
from playwright.sync_api import expect

from tests.console.console import at_rest, settled

HOLDUPS = "What is holding work up"


@pytest.fixture(autouse=True)
def _clear_queue(api):
    yield
    api.post("/v1/tasks/cancel", {"filter": {"state": "QUEUED"}})
    api.put("/v1/queues/default", {"paused": False, "max_concurrency": None, "max_starts_per_second": None})
    api.put("/v1/namespace", {"max_concurrency": None})


def submit(api, **fields):
    return api.post("/v1/tasks", {"handler": "echo", **fields})


def cause(console, text, fix):
    console.open()
    row = console.row(HOLDUPS, text)
    expect(row.get_by_text("Fix:")).to_contain_text(fix)
    return row


def test_no_worker(console, api):
    queue = "mail/<b>é ?#"
    api.put("/v1/queues/mail%2F%3Cb%3E%C3%A9%20%3F%23", {})
    submit(api, queue_id=queue)
    row = cause(console, f"No worker on queue '{queue}' has handler 'echo'", "orbit worker MODULE:APP")

    row.get_by_role("link", name=queue).click()
    expect(console.page.get_by_role("heading", level=1)).to_have_text(queue)
    console.row(HOLDUPS, "No worker").get_by_role("link", name="See workers").click()
    expect(console.panel("Handlers that no worker serves")).to_contain_text(queue)
    expect(console.panel("Connected")).to_contain_text("echo v1")


def test_wrong_version(console, api):
    submit(api, handler_version=2)
    expect(cause(console, "Wrong version", "start a worker with version 2")).to_contain_text("only version(s) [1]")


def test_pause(console, api):
    console.open("queues/default")
    console.press("Pause")
    console.confirm("Pause")
    task = submit(api)
    console.press("Resume queue", cause(console, "is paused", "orbit queues resume"))
    assert at_rest(api, "tasks", task)["state"] == "SUCCEEDED"


@pytest.mark.parametrize(
    ("target", "limit", "name", "button", "label"),
    [
        ("namespace", {"max_concurrency": 0}, "Namespace quota", "Change quota", "in all queues"),
        ("queues/default", {"max_concurrency": 0}, "Queue concurrency", "Change limits", "running at once"),
        ("queues/default", {"max_starts_per_second": 0.001}, "Rate limit", "Change limits", "starts a second"),
    ],
)
def test_limits(console, api, target, limit, name, button, label):
    api.put(f"/v1/{target}", limit)
    tasks = [submit(api) for _ in range(3)]
    console.press(button, cause(console, name, "raise"))
    console.dialog.get_by_label(label).fill("1000")
    console.confirm("Save")
    assert [at_rest(api, "tasks", task)["state"] for task in tasks] == ["SUCCEEDED"] * 3


def test_a_mutex_held_by_an_uncertain_task(console, api, unique):
    holder = settled(api, "tasks", {"handler": "charge", "input": "no answer", "mutex_key": unique})
    blocked = submit(api, mutex_key=unique)
    row = cause(console, f"'{unique}' is held by RECONCILING task {holder['id']}", "orbit tasks resolve")
    console.press("Resolve the holder", row)
    console.dialog.get_by_label("give up").check()
    console.confirm("Resolve task")
    assert [at_rest(api, "tasks", task)["state"] for task in (holder, blocked)] == ["FAILED", "SUCCEEDED"]
