"""Finding an order, clearing an incident, and believing what the screen says about it."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.console.console import at_rest, settled, start

LATER = {"handler": "echo", "delay_ms": 3_600_000}
# The tests decide how each of these ends, by the files that they make.
TILL = """
import pathlib, time
from orbit_sdk import App, Permanent

app = App()

@app.task(queue="till")
def pay(order):
    if not order["is_sound"] or not pathlib.Path(order["mended"]).exists():
        raise Permanent(f"{order['shop']} refused order {order['number']}")
    return "paid"

@app.task(queue="till")
def pay_slowly(gate):
    while not pathlib.Path(gate).exists():
        time.sleep(0.02)
    return "paid"
"""


@pytest.fixture(scope="module")
def till(shop, module_launch):
    shop.api.put("/v1/queues/till", {})
    module_launch.worker(shop, TILL)


@pytest.fixture(autouse=True)
def _clear_queues(api):
    yield
    api.post("/v1/tasks/cancel", {"filter": {"state": "QUEUED"}})
    api.post("/v1/tasks/resolve", {"filter": {"state": "RECONCILING"}, "outcome": "FAILED"})
    for queue in api.get("/v1/queues", limit=100)["items"]:
        if queue["paused"]:
            api.put(f"/v1/queues/{queue['queue_id']}", {"paused": False})


def submit_all(api, bodies):
    batches = (bodies[first : first + 1000] for first in range(0, len(bodies), 1000))
    return [item["id"] for batch in batches for item in api.post("/v1/tasks/batch", {"tasks": batch})["items"]]


def wait_for_all(shop, key):
    def is_in(state):
        return shop.api.get("/v1/tasks", business_key=key, state=state, limit=1)["items"]

    shop.wait_until(lambda: not (is_in("QUEUED") or is_in("RUNNING") or is_in("QUEUED")), "finish the tasks")


def fail_all(shop, key, number):
    ids = submit_all(shop.api, [{"handler": "refuse", "input": key, "business_key": key}] * number)
    wait_for_all(shop, key)
    return ids


def status(console):
    return console.dialog.get_by_role("status")


def test_only_failures_that_are_still_open_need_attention(console, shop, api, till, unique, tmp_path):
    order = {"shop": unique, "mended": str(tmp_path / "mended")}
    body = {"handler": "pay", "queue_id": "till", "business_key": unique}
    ids = submit_all(api, [{**body, "input": {**order, "number": n, "is_sound": n >= 5}} for n in range(300)])
    wait_for_all(shop, unique)
    (tmp_path / "mended").touch()
    console.open("attention")
    group = console.row("Failed tasks", unique)
    expect(group).to_contain_text(re.compile("300 tasks.*first .*last "))
    badge = console.page.get_by_role("link", name="Needs attention").locator(".badge")
    expect(console.page.get_by_text("Loading")).to_have_count(0)
    before = int(badge.inner_text())
    assert len([url for url in console.requested if "/v1/tasks" in url]) == 1

    console.press("Retry all", group)
    console.press("Retry 300 tasks")
    expect(status(console)).to_have_text("300 tasks retried.")
    wait_for_all(shop, unique)
    console.page.reload()
    expect(group).to_contain_text("5 tasks")
    expect(badge).to_have_text(str(before - 295))

    console.press("Dismiss all", group)
    console.dialog.get_by_label("Reason").fill("Refunded by hand")
    console.press("Dismiss 5 tasks")
    expect(group).to_have_count(0)

    console.open(f"tasks/{ids[0]}")
    retry = api.get(f"/v1/tasks/{ids[0]}")["retried_as"]
    expect(console.panel("What people did")).to_contain_text("Retried by")
    expect(console.page.get_by_role("main").get_by_role("button")).to_have_count(0)
    console.page.get_by_role("link", name=retry).click()
    expect(console.panel("What people did")).to_contain_text(re.compile("Dismissed by .*Refunded by hand"))
    expect(console.page.get_by_role("link", name=ids[0]).first).to_be_visible()


def test_an_order_is_found_by_any_key_with_how_it_ended(console, api, unique):
    keys = {"idempotency_key": f"key-{unique}", "business_key": f"order-{unique} "}
    task = settled(api, "tasks", {"handler": "refuse_once", "input": unique, **keys})
    retry = at_rest(api, "tasks", api.post(f"/v1/tasks/{task['id']}/retry"))
    start(api, unique, {"wait": {"kind": "SIGNAL", "signal": "paid", "correlation_key": f"bank-{unique}"}})
    console.open("workers")

    def search(text):
        console.page.get_by_role("searchbox").fill(text)
        console.page.keyboard.press("Enter")
        expect(console.page.locator("main header")).to_contain_text(text)

    for text in (f"key-{unique}", f"order-{unique}", task["id"]):
        search(text)
        expect(console.row("Tasks", "out of paper")).to_contain_text(f"Retried as {retry['id']}")
        expect(console.row("Tasks", "Succeeded")).to_contain_text('"printed"')
    search(f"bank-{unique}")
    expect(console.row("Workflows", unique)).to_contain_text(re.compile("Running.*by its correlation key"))

    search(unique[1:].upper())
    expect(console.page.get_by_text("Nothing was found")).to_be_visible()
    console.page.get_by_role("main").get_by_role("link", name="tasks").click()
    expect(console.page.get_by_role("cell", name=unique)).to_have_count(2)


def test_a_cancel_of_running_charges_says_that_they_succeeded(console, shop, api, till, unique, tmp_path):
    body = {"handler": "pay_slowly", "queue_id": "till", "input": str(tmp_path / "gate"), "business_key": unique}
    submit_all(api, [body] * 4)
    running = {"business_key": unique, "state": "RUNNING"}
    shop.wait_until(lambda: len(api.get("/v1/tasks", **running)["items"]) == 4, "start them")
    console.open(f"tasks?state=RUNNING&business_key={unique}")
    console.press("Cancel all that match")
    console.press("Cancel 4 tasks")
    expect(status(console)).to_contain_text("4 tasks asked to stop, but still running")

    (tmp_path / "gate").touch()
    wait_for_all(shop, unique)
    console.poll_now()
    expect(status(console)).to_have_text("4 tasks succeeded in spite of the cancel.")


def test_a_cancel_says_which_tasks_finished_while_its_dialog_was_open(console, shop, api, till, unique, tmp_path):
    api.put("/v1/queues/till", {"paused": True})
    body = {"handler": "pay_slowly", "queue_id": "till", "input": str(tmp_path), "business_key": unique}
    submit_all(api, [body] * 10)
    console.open(f"tasks?state=QUEUED&business_key={unique}")
    console.press("Cancel all that match")
    expect(status(console)).to_have_text("Cancel 10 tasks?")
    api.put("/v1/queues/till", {"paused": False})
    wait_for_all(shop, unique)

    console.press("Cancel 10 tasks")
    expect(status(console)).to_have_text("10 tasks left alone.")
    console.dialog.get_by_text("it is already SUCCEEDED").click()
    expect(console.dialog.get_by_role("link")).to_have_count(10)


def test_a_cancel_that_comes_too_late_says_so(console, api):
    api.put("/v1/queues/default", {"paused": True})
    task = api.post("/v1/tasks", {"handler": "echo"})
    console.open(f"tasks/{task['id']}")
    console.press("Cancel task")
    api.put("/v1/queues/default", {"paused": False})
    at_rest(api, "tasks", task)
    console.press("Cancel task", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_have_text("Too late: the task had already succeeded.")


def test_a_bulk_retry_can_be_stopped_reaches_every_match_and_is_one_entry(console, api, unique):
    api.put(f"/v1/queues/{unique}", {"paused": True})
    ids = submit_all(api, [{"handler": "echo", "queue_id": unique}] * 1200)
    api.post("/v1/tasks/cancel", {"filter": {"task_ids": ids[:200]}})
    api.post("/v1/tasks/cancel", {"filter": {"task_ids": ids[200:]}})
    console.open(f"tasks?state=CANCELLED&queue_id={unique}")
    console.press("Retry all that match")
    expect(status(console)).to_have_text("Retry 1,200 tasks?")
    held = []
    console.page.route("**/v1/tasks/retry", lambda route: held.append(route), times=1)
    console.press("Retry 1,200 tasks")
    expect(status(console)).to_contain_text("0 of 1,200 done")
    console.press("Stop")
    held[0].continue_()
    expect(status(console)).to_have_text("1,000 tasks retried. Stopped, with 200 not reached.")

    console.confirm("Close")
    console.press("Retry all that match")
    expect(console.dialog).to_contain_text("1,000 · Will be left alone: it was already retried")
    console.press("Retry 200 tasks")
    expect(status(console)).to_have_text("200 tasks retried.")
    assert api.get(f"/v1/tasks/{ids[0]}")["retried_as"]

    console.open(f"tasks?state=QUEUED&queue_id={unique}")
    console.press("Cancel all that match")
    console.dialog.get_by_label("Reason").fill("Wrong batch")
    console.press("Cancel 1,200 tasks")
    expect(status(console)).to_have_text("1,200 tasks cancelled.")
    console.open("audit")
    entries = console.page.get_by_role("row").filter(has_text=unique)
    expect(entries).to_contain_text(["1,200 tasks", "200 tasks", "1,000 tasks", "queue.update"])
    console.page.get_by_label("Action").fill("task.cancel")
    console.press("Filter")
    expect(entries).to_contain_text([re.compile("1,200 tasks.*Queued.*Wrong batch")])
    expect(entries).to_have_count(1)


def test_a_bulk_dialog_applies_what_was_typed_and_shows_it_with_a_sample(console, api, unique):
    meant, other = (api.post("/v1/tasks", {**LATER, "handler": name, "business_key": unique}) for name in "ab")
    console.open(f"tasks?state=QUEUED&business_key={unique}")
    console.page.get_by_label("Handler").fill("a")
    console.press("Cancel all that match")
    expect(console.dialog.get_by_role("definition")).to_have_text(["Queued", "a", unique])
    expect(console.dialog.get_by_role("link")).to_have_text([meant["id"]])
    console.press("Cancel 1 task")
    expect(status(console)).to_have_text("1 task cancelled.")
    assert "handler=a" in console.page.url
    assert api.get(f"/v1/tasks/{other['id']}")["state"] == "QUEUED"


def test_running_again_past_the_deadline_gives_the_nodes_reason(console, shop, api, unique):
    body = {"handler": "never_answers", "business_key": unique, "policy": {"total_timeout_ms": 1000}}
    submit_all(api, [body] * 3)
    wait_for_all(shop, unique)
    again = {"filter": {"business_key": unique}, "outcome": "RETRY", "dry_run": True}
    shop.wait_until(lambda: api.post("/v1/tasks/resolve", again)["skipped"] == 3, "pass the deadline")
    console.open(f"tasks?state=RECONCILING&business_key={unique}")
    console.press("Resolve all that match")
    console.dialog.get_by_label("run it again").check()
    console.press("Resolve 3 tasks")
    expect(status(console)).to_have_text("3 tasks left alone.")
    expect(console.dialog).to_contain_text("it is past total_timeout_ms")


def test_the_second_of_two_people_who_retry_a_group_is_told_so(console, shop, api, unique):
    fail_all(shop, unique, 30)
    console.open("attention")
    console.press("Retry all", console.row("Failed tasks", unique))
    expect(status(console)).to_have_text("Retry 30 tasks?")
    api.post("/v1/tasks/retry", {"filter": {"business_key": unique}})
    console.press("Retry 30 tasks")
    expect(status(console)).to_have_text("30 tasks left alone.")
    expect(console.dialog).to_contain_text("30 · Left alone: it was already retried")


def test_a_lost_request_is_reported_and_can_be_sent_again(console, shop, unique):
    fail_all(shop, unique, 2)
    console.open(f"tasks?state=FAILED&business_key={unique}")
    console.press("Dismiss all that match")
    expect(status(console)).to_have_text("Dismiss 2 tasks?")
    console.page.route("**/v1/tasks/dismiss", lambda route: route.abort(), times=1)
    console.press("Dismiss 2 tasks")
    expect(console.dialog.get_by_role("alert")).to_contain_text("may or may not")
    console.press("Dismiss 2 tasks")
    expect(status(console)).to_have_text("2 tasks dismissed.")


def test_failed_workflows_are_dismissed_as_a_group_or_alone(console, api, unique):
    def fail():
        return at_rest(
            api, "workflows", start(api, unique, {"a": {"kind": "TASK", "handler": "refuse", "input": "no"}})
        )

    first, *_ = fail(), fail(), fail()
    console.open("attention")
    group = console.row("Failed workflows", unique)
    console.press("Dismiss all", group)
    expect(status(console)).to_have_text("Dismiss 3 workflows?")
    at_rest(api, "workflows", api.post(f"/v1/workflows/{first['id']}/recover"))
    console.press("Dismiss 3 workflows")
    expect(status(console)).to_have_text("2 workflows dismissed; 1 workflow left alone.")
    console.confirm("Close")

    console.press("Dismiss", group)
    console.dialog.get_by_label("Reason").fill("A test order")
    console.confirm("Dismiss")
    expect(group).to_have_count(0)
    console.open(f"audit?target={first['id']}")
    expect(console.page.get_by_role("row", name="A test order").get_by_role("link", name=first["id"])).to_be_visible()


def test_a_compensated_workflow_can_only_be_dismissed(console, api, unique):
    steps = {
        "a": {"kind": "TASK", "handler": "echo", "compensate": {"handler": "echo"}},
        "b": {"kind": "TASK", "handler": "refuse", "input": "no", "after": ["a"]},
    }
    at_rest(api, "workflows", start(api, unique, steps))
    console.open("attention")
    expect(console.row("Failed workflows", unique).get_by_role("button")).to_have_text(["Dismiss"])


def test_a_read_only_token_is_named_and_is_offered_nothing(visitor, shop, api, unique):
    scopes = ["tasks:read", "workflows:read", "queues:read", "audit:read"]
    visitor.remember(api.post("/v1/tokens", {"name": "auditor", "scopes": scopes})["token"])
    failed = fail_all(shop, unique, 2)[0]
    uncertain = settled(api, "tasks", {"handler": "charge", "input": unique})["id"]
    at_rest(api, "workflows", start(api, unique, {"a": {"kind": "TASK", "handler": "refuse", "input": "no"}}))
    lists = f"tasks?needs_attention=true&business_key={unique}", f"search?q={unique}"
    for address in ("attention", *lists, f"tasks/{failed}", f"tasks/{uncertain}"):
        visitor.open(address)
        expect(visitor.page.get_by_role("main")).to_contain_text(unique)
        expect(visitor.page.get_by_text("Loading")).to_have_count(0)
        expect(visitor.page.get_by_role("main").get_by_role("button").filter(has_not_text="Filter")).to_have_count(0)
    expect(visitor.page.get_by_text("Signed in as auditor")).to_be_visible()


def test_back_returns_to_the_page_of_a_list_that_was_left(console, api, unique):
    oldest = submit_all(api, [{**LATER, "business_key": unique}] * 76)[0]
    console.open(f"tasks?business_key={unique}")
    pager = console.page.get_by_role("navigation", name="Pages")
    for number in (2, 3, 4):
        console.press("Next")
        expect(pager).to_contain_text(f"Page {number}")
    console.page.get_by_role("link", name=oldest).click()
    expect(console.panel("Details")).to_be_visible()
    for move, number in ((console.page.go_back, 4), (console.page.reload, 4), (console.page.go_back, 3)):
        move()
        expect(pager).to_contain_text(f"Page {number}")


def test_a_list_is_filtered_by_time_in_the_browsers_zone(browser, shop, api, unique):
    api.post("/v1/tasks", {**LATER, "business_key": unique})
    soon = datetime.now(UTC).replace(second=0, microsecond=0) + timedelta(minutes=5)
    in_tokyo = f"{soon + timedelta(hours=9):%Y-%m-%dT%H:%M}"
    with browser.new_context(timezone_id="Asia/Tokyo") as context:
        page = context.new_page()
        page.add_init_script(f"sessionStorage.setItem('orbit.token', '{shop.token}')")
        page.goto(f"{shop.url}/console#/tasks?business_key={unique}&created_before={quote(soon.isoformat())}")
        expect(page.get_by_role("cell", name=unique)).to_be_visible()
        expect(page.get_by_label("Before")).to_have_value(re.compile(in_tokyo))
        page.get_by_label("Before").fill("")
        page.get_by_label("From").fill(in_tokyo)
        page.get_by_role("button", name="Filter").click()
        expect(page.get_by_text("No task matches")).to_be_visible()
        assert quote(f"{soon:%Y-%m-%dT%H:%M}") in page.url


def test_on_a_phone_nothing_overflows_and_a_dialogs_error_is_on_screen(console, api, unique):
    long = {"handler": "charge", "input": f"{unique}\n" * 50, "business_key": unique * 20}
    task = settled(api, "tasks", long)
    console.page.set_viewport_size({"width": 390, "height": 640})
    for address in ("attention", "tasks", f"search?q={unique * 20}", f"tasks/{task['id']}"):
        console.open(address)
        expect(console.page.get_by_role("main")).to_contain_text(unique)
        expect(console.page.get_by_role("searchbox")).to_be_in_viewport()
        assert console.page.evaluate("document.documentElement.scrollWidth") == 390

    console.press("Resolve")
    console.dialog.get_by_label("It happened").check()
    console.dialog.get_by_label("Result").fill("{charge: 1}")
    console.press("Resolve task")
    expect(console.dialog.get_by_role("alert")).to_be_in_viewport(ratio=1)
    console.dialog.get_by_label("Result").fill("1")
    console.dialog.get_by_label("Reason").fill("It is on the statement")
    console.confirm("Resolve task")
    expect(console.panel("What people did")).to_contain_text(re.compile("Resolved by .*it happened.*on the statement"))


@pytest.mark.parametrize("width", [390, 1360])
def test_the_buttons_of_a_list_need_no_scrolling_sideways(console, api, unique, width):
    settled(api, "tasks", {"handler": "refuse", "input": unique * 9, "business_key": unique * 9})
    api.post("/v1/schedules", {"name": unique, "handler": "echo", "cron": "@yearly"})
    console.page.set_viewport_size({"width": width, "height": 900})
    for address, label in (("tasks?needs_attention=true", "Dismiss"), ("schedules", "Pause")):
        console.open(address)
        box = console.page.get_by_role("row", name=unique).get_by_role("button", name=label).bounding_box()
        assert box["x"] + box["width"] < width - 28
    api.request("DELETE", f"/v1/schedules/{unique}")
