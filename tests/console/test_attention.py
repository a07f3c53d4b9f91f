import re
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.console.console import at_rest, settled, start

BIG = 2**64 + 1
MARKUP = "<img src=x onerror=alert(1)><b>`bold`</b>"


def test_an_uncertain_task_is_resolved_with_an_exact_result(console, api, unique):
    task = settled(api, "tasks", {"handler": "charge", "input": f"{unique}: the bank did not answer"})
    console.open("attention")
    console.press("Resolve", console.row("Uncertain tasks", unique))
    expect(console.dialog).to_contain_text("the bank did not answer")
    console.dialog.get_by_label("It happened").check()
    console.dialog.get_by_label("Result").fill("{charge: 1}")
    console.press("Resolve task")
    expect(console.dialog.get_by_role("alert")).to_contain_text("That is not JSON")

    console.dialog.get_by_label("Result").fill(f'{{"2":{BIG},"1":1.10}}')
    console.dialog.get_by_label("Reason").fill("It is on the statement")
    console.confirm("Resolve task")

    expect(console.row("Uncertain tasks", unique)).to_have_count(0)
    assert f'"result":{{"2":{BIG},"1":1.10}}'.encode() in api.request("GET", f"/v1/tasks/{task['id']}").body
    console.open("audit")
    expect(console.page.get_by_role("row").filter(has_text=task["id"])).to_contain_text("It is on the statement")


def test_a_bulk_action_spares_a_task_that_was_not_counted(console, api, unique):
    body = {"handler": "charge", "input": "no answer", "business_key": unique}
    counted = [settled(api, "tasks", body) for _ in range(7)]
    console.open(f"tasks?state=RECONCILING&business_key={unique}")
    console.press("Resolve all that match")
    console.dialog.get_by_label("run it again").check()
    latecomer = settled(api, "tasks", body)
    console.press("Resolve 7 tasks")
    expect(console.dialog.get_by_role("status")).to_contain_text("7 tasks resolved")

    assert [at_rest(api, "tasks", task)["result"] for task in counted] == ["charged"] * 7
    assert at_rest(api, "tasks", latecomer)["state"] == "RECONCILING"


def test_a_failed_task_is_retried_once_however_often_it_is_asked_for(console, api, unique):
    settled(api, "tasks", {"handler": "refuse_once", "input": unique, "business_key": unique})
    console.open("attention")
    console.press("Retry", console.row("Failed tasks", "out of paper"))
    console.confirm("Retry task")
    expect(console.page.get_by_role("group", name="Result")).to_have_text('"printed"')

    console.open("attention")
    expect(console.panel("Failed tasks")).not_to_contain_text(re.compile("Loading|out of paper"))
    assert len(api.get("/v1/tasks", business_key=unique)["items"]) == 2


def test_a_failed_workflow_is_recovered(console, api, unique):
    steps = {"print": {"kind": "TASK", "handler": "refuse_once", "input": unique}}
    workflow = at_rest(api, "workflows", start(api, unique, steps, {"$ref": ["steps", "print"]}))
    console.open("attention")
    expect(console.row("Failed workflows", unique)).to_contain_text("out of paper")
    console.press("Recover", console.row("Failed workflows", unique))
    console.confirm("Recover")

    expect(console.row("Failed workflows", unique)).to_have_count(0)
    assert at_rest(api, "workflows", workflow)["output"] == "printed"


@pytest.mark.parametrize("handler", ["charge", "refuse"])
def test_markup_shows_as_text(console, api, handler):
    keys = {"business_key": MARKUP, "fairness_key": "\u202eevil\x1b"}
    task = settled(api, "tasks", {"handler": handler, "input": MARKUP, **keys})
    for address in ("attention", "tasks", f"tasks/{task['id']}"):
        console.open(address)
        expect(console.page.get_by_role("main")).to_contain_text(MARKUP)
        expect(console.page.locator("main img, main b")).to_have_count(0)
    expect(console.page.get_by_role("group", name="Input")).to_have_text(f'"{MARKUP}"')
    expect(console.panel("Attempts").locator("pre")).to_contain_text("handlers.py")
    expect(console.panel("Attempts").locator("pre")).to_contain_text(MARKUP)
    expect(console.panel("Details")).to_contain_text("\\u202eevil\\u001b")


def test_big_integers_show_exactly(console, api):
    task = settled(api, "tasks", {"handler": "echo", "input": [BIG, -(10**30), 2**53 + 1]})
    console.open(f"tasks/{task['id']}")
    for label in ("Input", "Result"):
        expect(console.page.get_by_role("group", name=label)).to_have_text(f"[ {BIG}, {-(10**30)}, {2**53 + 1} ]")


def test_tasks_are_filtered_paged_and_cancelled(console, api, unique):
    later = {"handler": "echo", "business_key": unique, "delay_ms": 3_600_000}
    oldest = api.post("/v1/tasks/batch", {"tasks": [later] * 26})["items"][0]
    console.open("tasks")
    console.page.get_by_label("Business key").fill(unique)
    console.page.keyboard.press("Enter")
    expect(console.page.get_by_role("link", name="Clear")).to_be_visible()
    expect(console.page.get_by_label("Business key")).to_be_focused()
    console.press("Next")
    expect(console.page.get_by_role("cell", name=unique)).to_have_count(1)

    console.page.get_by_role("link", name=oldest["id"]).click()
    expect(console.panel("Why it is not running")).to_contain_text("not due until")
    console.press("Cancel task")
    console.confirm("Cancel task")
    assert at_rest(api, "tasks", oldest)["state"] == "CANCELLED"


def test_a_task_is_released_from_quarantine_once_its_row_is_mended(console, shop, api):
    api.put("/v1/queues/default", {"paused": True})
    task = api.post("/v1/tasks", {"handler": "echo"})
    api.get("/v1/tasks")  # A list brings the row to its table.
    shop.stop()
    where = f"WHERE id = X'{task['id']}'"
    with closing(sqlite3.connect(shop.folder / "orbit.db", isolation_level=None, timeout=30)) as database:
        [sound] = database.execute(f"SELECT body FROM orbit_tasks {where}")
        database.execute(f"UPDATE orbit_tasks SET body = X'00' {where}")
        shop.start()
        api.put("/v1/queues/default", {"paused": False})
        shop.wait_until(lambda: api.get("/v1/quarantine")["items"], "set the task aside")
        database.execute(f"UPDATE orbit_tasks SET body = ? {where}", sound)

    console.open("attention")
    console.press("Release", console.row("Quarantine", task["id"]))
    console.confirm("Release")
    expect(console.panel("Quarantine")).to_contain_text("Nothing has been set aside")
    assert at_rest(api, "tasks", task)["state"] == "SUCCEEDED"


def test_a_dialog_that_a_colleague_has_overtaken_runs_nothing_again(console, api, unique):
    task = settled(api, "tasks", {"handler": "never_answers", "business_key": unique})
    console.open(f"tasks?needs_attention=true&business_key={unique}")
    console.press("Resolve")
    expect(console.dialog).to_contain_text("reference 1")
    api.post(f"/v1/tasks/{task['id']}/resolve", {"outcome": "RETRY", "generation": 1})
    at_rest(api, "tasks", task)

    console.dialog.get_by_label("run it again").check()
    console.press("Resolve task")

    expect(console.dialog.get_by_role("alert")).to_contain_text("resolved attempt 1 as RETRY")
    assert api.post(f"/v1/tasks/{task['id']}/resolve", {"outcome": "FAILED"})["attempt_count"] == 2
