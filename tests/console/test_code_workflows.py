from playwright.sync_api import expect

from tests.console.console import at_rest


def test_a_code_workflow_is_followed_until_a_bug_blocks_it_and_is_then_cancelled(console, shop, api, unique):
    def wait_for(field):
        shop.wait_until(lambda: api.get(f"/v1/workflows/{workflow['id']}")[field], f"give it `{field}`")
        console.poll_now()

    workflow = api.post("/v1/workflows", {"definition": "poster", "input": 6, "business_key": unique})
    console.open(f"workflows/{workflow['id']}")
    expect(console.panel("State")).to_contain_text('"copies": 6')
    expect(console.panel("What it is waiting for")).to_contain_text("for signal 'shops'")
    expect(console.panel("Steps").get_by_role("row").filter(has_text="echo")).to_contain_text("handlers.py:")
    console.press("echo")
    expect(console.dialog).to_contain_text('"proof"')
    console.page.keyboard.press("Escape")

    console.press("Send")
    console.dialog.get_by_label("Payload").fill("0")
    console.confirm("Send")
    wait_for("blocked")
    expect(console.panel("Why it is blocked")).to_contain_text("return copies / shops")
    expect(console.page.get_by_role("button", name="Accept the difference")).to_have_count(0)
    console.press("Try again")
    expect(console.panel("Timeline")).to_contain_text("Workflow recovered")
    wait_for("blocked")

    console.open("attention")
    row = console.row("Workflows that need a person", unique)
    expect(row).to_contain_text("Its code is blocked: ZeroDivisionError at handlers.py:")
    row.get_by_role("link", name="See why").click()
    console.press("Cancel workflow")
    console.confirm("Cancel workflow")
    wait_for("trouble")
    expect(console.panel("What it is waiting for")).to_contain_text("The compensation of step 'echo' failed")
    console.press("Retry or skip")
    console.dialog.get_by_label("Skip it").check()
    console.confirm("Recover")
    assert at_rest(api, "workflows", workflow)["state"] == "CANCELLED"


def test_a_difference_from_the_record_is_accepted(console, api, shop):
    workflow = api.post("/v1/workflows", {"definition": "forgetful"})
    target = f"/v1/workflows/{workflow['id']}"
    shop.wait_until(lambda: api.get(target)["blocked"], "block it")
    api.post(f"{target}/recover", {})
    shop.wait_until(lambda: api.get(target)["blocked"], "replay it")
    console.open(f"workflows/{workflow['id']}")
    expect(console.panel("Why it is blocked")).to_contain_text("it differs from the record in value")
    console.press("Accept the difference")
    console.confirm("Accept")
    assert at_rest(api, "workflows", workflow)["output"] == "first"


def test_a_worker_is_listed_with_its_workflows(console):
    console.open("workers")
    expect(console.panel("Connected").get_by_text("workflow poster", exact=True)).to_have_count(1)
