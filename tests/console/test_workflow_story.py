"""A workflow's page says what happened and who did it, and offers only what can work."""

import json

import msgspec
import pytest
from playwright.sync_api import expect

from tests.console.console import at_rest, settled, start
from tests.console.shop import coded_sale, purchase, sale

CHARGE = {"kind": "TASK", "handler": "echo", "input": "ch_1", "compensate": "unprint"}
DECLINE = {"kind": "FAIL", "code": "declined", "after": ["charge"]}
REVIEW = {
    "kind": "SIGNAL",
    "signal": "review",
    "schema": {"type": "object", "properties": {"approved": {"type": "boolean"}}, "required": ["approved"]},
}


@pytest.fixture
def until(shop, api):
    def wait(workflow, field):
        shop.wait_until(lambda: api.get(f"/v1/workflows/{workflow['id']}")[field], f"give it `{field}`")
        return workflow

    return wait


@pytest.fixture
def me(api):
    return api.get("/v1/token")["name"]


def show(console, workflow):
    console.open(f"workflows/{workflow['id']}")
    expect(console.panel("Timeline")).to_contain_text("Workflow")


def offered(console):
    return console.page.get_by_role("main").locator("button:not(.badge)")


def test_a_cancel_that_comes_too_late_says_so(console, api, unique):
    workflow = start(api, unique, {"review": REVIEW})
    show(console, workflow)
    console.press("Cancel workflow")
    api.post(f"/v1/workflows/{workflow['id']}/signals", {"name": "review", "payload": {"approved": True}})
    console.press("Cancel workflow", console.dialog)

    expect(console.dialog.get_by_role("alert")).to_contain_text("Too late: the workflow had already succeeded")


def test_a_workflow_that_fails_while_paused_can_be_resumed(console, api, unique, until, me):
    steps = {
        "charge": CHARGE | {"compensate": "echo"},
        "ship": {"kind": "TASK", "handler": "charge", "after": ["charge"]},
    }
    workflow = until(start(api, unique, steps), "needs_attention")
    target = f"/v1/workflows/{workflow['id']}"
    api.post(f"{target}/pause", {"reason": "the depot is down"})
    task_id = api.get(f"{target}/steps")["items"][-1]["task_id"]
    api.post(f"/v1/tasks/{task_id}/resolve", {"outcome": "FAILED", "reason": "it never left"})
    show(console, workflow)
    expect(console.panel("What people did")).to_contain_text(f"Paused by {me}: the depot is down")
    expect(console.panel("Chosen step")).to_contain_text(f"Resolved by {me}: it never left")
    console.press("Resume")

    expect(console.step("charge")).to_contain_text("Compensated")


def test_a_skipped_refund_is_shown_apart_from_its_charge_and_leaves_only_dismiss(console, api, unique, until, me):
    workflow = until(start(api, unique, {"charge": CHARGE, "decline": DECLINE}), "needs_attention")
    charge, _, refund = api.get(f"/v1/workflows/{workflow['id']}/steps")["items"]
    show(console, workflow)
    expect(console.panel("Chosen step")).to_contain_text(charge["task_id"])
    expect(console.panel("Its undo")).to_contain_text(refund["task_id"])
    console.press("Retry or skip", console.panel("Its undo"))
    console.dialog.get_by_label("Skip it").check()
    console.dialog.get_by_label("Reason").fill("refunded at the till")
    console.confirm("Recover")

    expect(console.step("charge")).to_contain_text("Undo skipped")
    expect(console.panel("Its undo")).to_contain_text(f"Skipped by {me}: refunded at the till")
    expect(console.panel("Timeline")).to_contain_text(f"charge compensation skipped by {me}: refunded at the till")
    expect(console.panel("What people did")).to_contain_text("Skipped (the undo of charge)")
    console.step("decline").click()
    expect(console.panel("Why it stopped")).to_be_visible()
    expect(offered(console)).to_have_text(["Dismiss"])


def test_a_typed_output_gets_a_form_and_is_checked(console, api):
    api.post("/v1/workflow-definitions", json.loads(msgspec.json.encode(purchase.definition())))
    workflow = settled(api, "workflows", {"definition": "purchase", "input": "card declined"})
    show(console, workflow)
    console.press("Retry or skip")
    console.dialog.get_by_label("Skip it").check()
    console.dialog.get_by_label("number").fill("R-1")
    console.dialog.get_by_label("cents").fill("7.5")
    console.press("Recover", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("does not fit step 'pay' at /cents")
    console.dialog.get_by_label("cents").fill("750")
    console.confirm("Recover")

    assert at_rest(api, "workflows", workflow)["output"] == 750


def test_an_output_that_a_later_step_could_not_use_is_corrected(console, api, unique):
    steps = {
        "ask": {"kind": "TASK", "handler": "refuse", "input": "no answer"},
        "wait": {"kind": "TIMER", "duration_ms": {"$ref": ["steps", "ask"]}},
    }
    workflow = at_rest(api, "workflows", start(api, unique, steps))
    api.post(f"/v1/workflows/{workflow['id']}/recover", {"step": "ask", "action": "SKIP", "output": "soon"})
    show(console, workflow)
    console.step("ask").click()
    console.press("Correct the output")
    console.dialog.get_by_label("Output (JSON)").fill("0")
    console.confirm("Correct")

    assert at_rest(api, "workflows", workflow)["state"] == "SUCCEEDED"


def test_every_failed_item_of_a_compensated_map_is_listed_whole(console, api, unique):
    values = [f"the printer on floor {number} is out of paper, and nobody has any" for number in range(130)]
    labels = {"kind": "MAP", "handler": "refuse", "items": values, "tolerated_failures": 130, "compensate": "echo"}
    show(console, at_rest(api, "workflows", start(api, unique, {"charge": labels, "decline": DECLINE})))
    console.step("charge").click()
    expect(console.panel("Its undo")).to_contain_text("Compensated")
    console.press("Failed items")
    for first in range(0, 125, 25):
        expect(console.dialog.get_by_role("listitem").first).to_contain_text(values[first])
        console.press("Next", console.dialog)

    expect(console.dialog.get_by_role("listitem").last).to_contain_text(f'Value"{values[129]}"')


def test_a_stuck_child_of_a_map_leads_to_its_uncertain_item(console, api, unique, until):
    charges = {"charges": {"kind": "MAP", "handler": "charge", "items": {"$ref": ["input"]}}}
    api.post("/v1/workflow-definitions", {"name": f"{unique}-child", "steps": charges})
    shops = {"kind": "MAP", "definition": f"{unique}-child", "items": [[], ["the bank hung up"], []]}
    show(console, until(start(api, unique, {"shops": shops}), "needs_attention"))
    expect(console.step("shops")).to_contain_text("Needs a person")
    console.press("Items that need a person")
    expect(console.dialog.get_by_role("listitem")).to_contain_text(["has an unknown outcome"])
    console.dialog.get_by_role("link").click()
    console.press("Uncertain items")

    expect(console.dialog.get_by_role("listitem")).to_contain_text(["Item 0Uncertain"])
    expect(console.dialog).to_contain_text("the bank hung up")


def test_a_signal_to_code_gets_a_form_and_its_sender_is_shown(console, api, me):
    workflow = api.post("/v1/workflows", {"definition": "loan"})
    show(console, workflow)
    expect(console.panel("Steps")).to_contain_text("signal review")
    console.press("Send signal")
    console.dialog.get_by_label("approved").select_option("true")
    console.press("Send", console.dialog)
    expect(console.dialog.get_by_role("alert")).to_contain_text("Give a value for desk")
    console.dialog.get_by_label("desk").select_option("credit")
    console.confirm("Send")

    assert at_rest(api, "workflows", workflow)["output"] == {"approved": True, "desk": "credit"}
    expect(console.panel("Signals")).to_contain_text(f"sent by {me}")
    expect(console.panel("Timeline")).to_contain_text(f"Signal review sent by {me}")


def test_a_signal_that_nothing_waits_for_is_not_shown_as_a_success(console, api):
    workflow = api.post("/v1/workflows", {"definition": "loan"})
    show(console, workflow)
    console.press("Send signal")
    console.dialog.get_by_role("combobox").first.select_option("Another signal")
    console.dialog.get_by_label("Name").fill("Review")
    console.confirm("Send")
    expect(console.page.locator("#toasts .warn")).to_contain_text("has not been read yet")
    api.post(f"/v1/workflows/{workflow['id']}/cancel", {})


def test_a_token_that_only_reads_is_offered_nothing(visitor, api, unique, until):
    steps = {"review": REVIEW, "charge": {"kind": "TASK", "handler": "charge"}}
    workflow = until(start(api, unique, steps), "needs_attention")
    scopes = ["workflows:read", "workflows:audit:read"]
    visitor.remember(api.post("/v1/tokens", {"name": "viewer", "scopes": scopes})["token"])
    show(visitor, workflow)
    for name in steps:
        visitor.step(name).click()
        expect(visitor.panel("Chosen step").get_by_role("heading", level=2)).to_have_text(name)
        expect(offered(visitor)).to_have_count(0)


def test_a_workflow_is_approved_on_a_phone(console, api, unique, me):
    console.page.set_viewport_size({"width": 390, "height": 844})
    workflow = start(api, unique, {"review": REVIEW})
    show(console, workflow)
    boxes = [console.panel(name).bounding_box() for name in ("Steps", "Chosen step", "Signals", "Timeline")]
    assert boxes == sorted(boxes, key=lambda box: box["y"]) and all(box["width"] > 340 for box in boxes)
    assert console.page.evaluate("document.documentElement.scrollWidth") <= 390
    console.press("Send signal")
    expect(console.dialog.get_by_role("combobox").first.get_by_role("option")).to_have_text(["review"])
    console.dialog.get_by_label("approved").select_option("false")
    console.confirm("Send")

    expect(console.panel("Timeline")).to_contain_text(f"Signal review sent by {me}")


@pytest.mark.parametrize("flow", [sale, coded_sale], ids=["graph", "code"])
def test_an_uncertain_step_is_resolved_only_with_a_result_that_fits(console, api, until, flow):
    api.post("/v1/workflow-definitions", json.loads(msgspec.json.encode(flow.definition())))
    workflow = until(api.post("/v1/workflows", {"definition": flow.name}), "needs_attention")
    [step] = api.items(f"/v1/workflows/{workflow['id']}/steps")
    refusal = api.request("POST", f"/v1/tasks/{step['task_id']}/resolve", {"outcome": "SUCCEEDED"})
    assert "`result` does not fit its step" in refusal.json["error"]["message"]
    in_bulk = {"filter": {"task_ids": [step["task_id"]]}, "outcome": "SUCCEEDED", "result": {"number": "r1"}}
    assert "cents" in api.post("/v1/tasks/resolve", in_bulk)["items"][0]["reason"]

    show(console, workflow)
    console.press("Resolve", console.panel("What it is waiting for"))
    console.dialog.get_by_label("It happened").check()
    console.dialog.get_by_label("number").fill("r1")
    console.dialog.get_by_label("cents").fill("1990")
    console.confirm("Resolve task")
    assert at_rest(api, "workflows", workflow)["output"] == 1990


def test_a_failed_refund_is_what_a_search_shows(console, api, until, unique):
    until(start(api, unique, {"charge": CHARGE, "decline": DECLINE}), "needs_attention")
    console.open(f"search?q={unique}")
    expect(console.panel("Workflows")).to_contain_text("the ink has dried")


def test_a_failed_workflow_is_dismissed_on_its_page(console, api, me, unique):
    show(console, at_rest(api, "workflows", start(api, unique, {"no": {"kind": "FAIL", "code": "declined"}})))
    console.press("Dismiss")
    console.dialog.get_by_label("Reason").fill("A test order")
    console.confirm("Dismiss")
    expect(console.panel("What people did")).to_contain_text(f"Dismissed by {me}: A test order")
    expect(offered(console).filter(has_text="Dismiss")).to_have_count(0)
