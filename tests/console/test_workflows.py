from playwright.sync_api import expect

from tests.console.console import at_rest, start

BIG = 2**70 + 1


def test_the_graph_follows_a_workflow_through_a_pause_and_a_signal(console, api, unique):
    steps = {
        "review": {"kind": "SIGNAL", "signal": "verdict", "correlation_key": "A-17"},
        "<b>ship</b>": {"kind": "TASK", "handler": "echo", "input": {"$ref": ["steps", "review"]}},
    }
    workflow = start(api, unique, steps, {"$ref": ["steps", "<b>ship</b>"]})
    console.open(f"workflows?definition={unique}")
    console.page.get_by_role("link", name=workflow["id"]).click()
    expect(console.step("review")).to_contain_text("Active")
    console.press("Pause")
    console.confirm("Pause")

    console.press("Send this signal")
    console.dialog.get_by_label("Payload").fill(str(BIG))
    console.confirm("Send")
    expect(console.panel("Signals")).to_contain_text(str(BIG))
    expect(console.step("<b>ship</b>")).to_contain_text("Not reached")
    console.press("Resume")

    assert at_rest(api, "workflows", workflow)["output"] == BIG
    console.poll_now()
    expect(console.step("<b>ship</b>")).to_contain_text("Succeeded")
    console.panel("Timeline").get_by_text("Workflow paused by").click()
    expect(console.row("Timeline", "Workflow paused")).to_contain_text("Token id")


def test_a_failed_step_is_skipped_with_an_output(console, api, unique):
    steps = {"print": {"kind": "TASK", "handler": "refuse", "input": "no ink"}}
    workflow = at_rest(api, "workflows", start(api, unique, steps, {"$ref": ["steps", "print"]}))
    console.open(f"workflows/{workflow['id']}")
    expect(console.panel("Chosen step")).to_contain_text("no ink")
    console.press("Retry or skip")
    console.dialog.get_by_label("Skip it").check()
    console.dialog.get_by_label("Output (JSON)").fill(str(BIG))
    console.confirm("Recover")

    expect(console.step("print")).to_contain_text("Skipped by hand")
    assert at_rest(api, "workflows", workflow)["output"] == BIG


def test_a_workflow_is_found_by_its_id_and_a_map_lists_its_failed_items(console, api, unique):
    steps = {"print": {"kind": "MAP", "handler": "refuse", "items": ["no ink", "no glue"], "tolerated_failures": 1}}
    workflow = at_rest(api, "workflows", start(api, unique, steps))
    console.open("workflows")
    console.page.get_by_role("searchbox").fill(workflow["id"])
    console.page.keyboard.press("Enter")
    console.panel("Workflows").get_by_role("link", name=workflow["id"]).click()
    console.press("Failed items")
    expect(console.dialog.get_by_role("listitem")).to_contain_text(["no ink", "no glue"])


def test_two_thousand_steps_can_be_searched_walked_and_cancelled(console, api, unique):
    fan = {f"fan-{number}": {"kind": "TIMER", "duration_ms": 0} for number in range(1000)}
    chain = {f"link-{n}": {"kind": "TIMER", "duration_ms": 0, "after": [f"link-{n - 1}"]} for n in range(1, 1000)}
    gate = {"link-0": {"kind": "SIGNAL", "signal": "go", "after": list(fan)}}
    workflow = start(api, unique, fan | gate | chain)
    console.open(f"workflows/{workflow['id']}")
    expect(console.page.get_by_role("button", name="1,000 succeeded")).to_be_visible()
    expect(console.step("link-0")).to_have_attribute("aria-selected", "true")
    assert console.page.get_by_role("option").count() < 200

    console.page.get_by_label("Find a step").fill("link-700")
    console.page.keyboard.press("Enter")
    expect(console.step("link-700")).to_be_in_viewport()
    console.page.keyboard.press("Tab")
    for key, name in [("ArrowDown", "link-701"), ("End", "link-999"), ("Home", "fan-0"), ("ArrowRight", "fan-1")]:
        console.page.keyboard.press(key)
        expect(console.panel("Chosen step").get_by_role("heading", level=2)).to_have_text(name)
        expect(console.step(name)).to_be_in_viewport()

    console.requested.clear()
    console.press("Cancel workflow")
    console.confirm("Cancel workflow")
    expect(console.page.get_by_role("button", name="1 cancelled")).to_be_visible()
    assert len({url for url in console.requested if "/steps" in url}) == 1  # Settled pages are not read again.
