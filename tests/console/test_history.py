"""The first page and the pages of queues and schedules show true figures, and say when they may not be."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.console.console import Console, at_rest

HOLDUPS = "What is holding work up"
HANDLERS = """
import time
from orbit_sdk import App

app = App()

@app.task(safety="IDEMPOTENT")
def flaky() -> None:
    raise ConnectionError("the bank is down")

@app.task
def slow() -> None:
    time.sleep(60)
"""


@pytest.fixture(autouse=True)
def _clear_queues(api):
    yield
    api.post("/v1/tasks/cancel", {"filter": {"state": "QUEUED"}})


@pytest.fixture
def own_node(launch, browser):
    """A node that a test may stop, and a console that is signed in to it."""
    node = launch.dev()
    with browser.new_context() as context:
        console = Console(context.new_page(), node.url)
        console.remember(node.token)
        yield node, console
    assert console.faults == []


def status(console, queue):
    row = console.panel("All queues").get_by_role("row").filter(has=console.page.get_by_text(queue, exact=True))
    return row.get_by_role("cell").nth(1)


def test_tasks_that_back_off_and_a_killed_worker_are_named(own_node, launch):
    node, console = own_node
    node.api.put("/v1/queues/exports", {})
    worker = launch.worker(node, HANDLERS, "--queue", "default", "--queue", "exports")
    policy = {"backoff": {"initial_ms": 3_600_000, "max_ms": 3_600_000}}
    node.api.post("/v1/tasks/batch", {"tasks": [{"handler": "flaky", "policy": policy}] * 50})
    node.api.post("/v1/tasks", {"handler": "slow", "queue_id": "exports"})
    node.wait_until(lambda: node.api.get("/v1/queues/default")["counts"]["delayed"] == 50, "see them fail")
    console.open()
    expect(console.row(HOLDUPS, "Backoff")).to_contain_text("50 task(s) did not succeed")
    expect(status(console, "default")).to_have_text("Failing")
    expect(status(console, "exports")).to_have_text("Flowing")

    worker.kill()
    console.page.reload()
    expect(console.row(HOLDUPS, "Worker lost")).to_contain_text("is not connected, and holds 1 task(s)")
    expect(status(console, "exports")).to_have_text("Worker lost")


def test_tallies_survive_a_kill_and_a_hung_node_is_not_called_healthy(own_node):
    node, console = own_node
    for _ in range(7):
        node.api.post(f"/v1/tasks/{node.api.post('/v1/tasks', {'handler': 'mail'})['id']}/cancel", {})
    node.restart()
    console.page.clock.install()
    console.open("queues/default")
    for span in ("week", "day", "hour"):
        console.press(f"Last {span}")
        expect(console.panel(f"By handler, in the last {span}")).to_contain_text("mail")
        expect(console.panel("History").get_by_role("link", name="Cancelled")).to_have_text(re.compile(r"\D7$"))
    expect(console.panel("History")).to_contain_text("Since counting began")

    console.open()
    expect(console.panel(HOLDUPS)).to_contain_text("Nothing is blocked")
    expect(status(console, "default")).to_have_text("Clear")
    expect(console.page.get_by_role("figure", name="Throughput")).to_be_visible()
    node.freeze()
    try:
        console.page.clock.run_for(20_000)
        for name in (HOLDUPS, "History", "All queues"):
            expect(console.panel(name)).to_contain_text("may be out of date")
        expect(console.panel(HOLDUPS)).not_to_contain_text("Nothing is blocked")
        expect(status(console, "default")).to_have_text("Not known")
    finally:
        node.thaw()
    console.poll_now()
    expect(console.panel(HOLDUPS)).to_contain_text("Nothing is blocked")


def test_a_full_queue_is_named_and_can_be_given_room(console, api, unique):
    api.put(f"/v1/queues/{unique}", {"max_backlog": 0})
    console.open()
    expect(status(console, unique)).to_have_text("Queue full")
    console.press("Change limits", console.row(HOLDUPS, unique))
    console.dialog.get_by_label("Largest backlog").fill("10")
    console.confirm("Save")
    expect(status(console, unique)).to_have_text("Clear")


def test_an_eleventh_stuck_queue_is_explained(console, api, unique):
    for number in range(11):
        api.put(f"/v1/queues/{unique}-{number}", {})
        api.post("/v1/tasks", {"handler": "echo", "queue_id": f"{unique}-{number}"})
    console.open()
    expect(console.row(HOLDUPS, f"No worker on queue '{unique}")).to_have_count(11)


def test_the_advice_for_a_wrong_version_works(console, api, shop, launch):
    task = api.post("/v1/tasks", {"handler": "echo", "handler_version": 2})
    console.open()
    row = console.row(HOLDUPS, "Wrong version")
    expect(row).to_contain_text("version 2, which an app can declare beside its other versions")
    expect(row).not_to_contain_text("alias")
    both = "".join(f"@app.task(name='echo', version={n})\ndef echo_{n}(value): return {n}\n" for n in (1, 2))
    launch.worker(shop, f"from orbit_sdk import App\napp = App()\n{both}")
    assert at_rest(api, "tasks", task)["result"] == 2


def test_a_backfill_leaves_the_last_tick_and_shows_outcomes_in_the_schedules_zone(console, api, unique):
    settings = {"name": unique, "cron": "0 3 1 1 *", "timezone": "Asia/Tokyo", "handler": "refuse"}
    api.post("/v1/schedules", settings)
    at_rest(api, "tasks", {"id": api.post(f"/v1/schedules/{unique}/trigger", {})["task_id"]})
    span = {"start": "2020-12-01T00:00:00Z", "end": "2021-02-01T00:00:00Z"}
    api.post(f"/v1/schedules/{unique}/backfill", span)
    console.open(f"schedules/{unique}")
    tick = console.panel("Ticks").get_by_role("row", name="Backfill")
    expect(tick).to_contain_text(re.compile(r"Jan 1, 2021, 3:00:00\sAM GMT\+9"))
    expect(tick).to_contain_text("Failed")
    expect(console.panel("Details")).not_to_contain_text("2021")
    last = datetime.fromisoformat(api.get(f"/v1/schedules/{unique}")["last_tick_at"])
    assert last > datetime.now(UTC) - timedelta(days=1)


def test_a_paused_schedule_shows_what_it_is_skipping(console, api, shop, unique):
    api.post("/v1/schedules", {"name": unique, "interval_ms": 100, "handler": "echo", "paused": True})
    shop.wait_until(lambda: api.get(f"/v1/schedules/{unique}")["skipped"] > 1, "skip ticks")
    console.open(f"schedules/{unique}")
    expect(console.panel("Ticks").get_by_role("row", name="Skipped")).to_contain_text(re.compile(r"Paused, \d+ ticks"))


def test_a_reader_is_offered_no_button_on_queues_and_schedules(visitor, api, unique):
    api.put(f"/v1/queues/{unique}", {"paused": True})
    api.post("/v1/schedules", {"name": unique, "cron": "0 3 29 2 *", "handler": "echo"})
    visitor.remember(api.post("/v1/tokens", {"name": unique, "scopes": ["queues:read", "schedules:read"]})["token"])
    for address in ("queues", f"queues/{unique}", "schedules", f"schedules/{unique}"):
        visitor.open(address)
        main = visitor.page.get_by_role("main")
        expect(main).to_contain_text(unique)
        expect(main.get_by_text("Loading")).to_have_count(0)
        expect(main.get_by_role("button", name=re.compile("Pause|Resume|Run now|limits|quota"))).to_have_count(0)
    api.put(f"/v1/queues/{unique}", {"paused": False})
