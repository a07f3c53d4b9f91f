"""Serving, signing in, scopes, polling, and the pages that only show things."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.console import settled
from tests.support import Api

SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""
COUNT_FETCHES = (
    "window.fetches = 0; const real = fetch; window.fetch = (...given) => (window.fetches++, real(...given))"
)


def test_the_files_need_no_token_and_nothing_else_is_served(shop):
    anyone = Api(shop.url)
    assert f"{shop.url}/console" in shop.log
    assert anyone.request("GET", "/").headers["Location"] == "console"
    policy = anyone.request("GET", "/console").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    for target in ("core/missing.js", "../api.py", "..%2Froutes/console.py", "%00/x"):
        assert anyone.request("GET", f"/console/{target}").status == 404


def test_signing_in_with_the_credentials_file_and_out_again(visitor, shop):
    page = visitor.page
    page.goto(shop.url)
    page.get_by_label("Paste a token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not known")
    page.get_by_label("credentials file").set_input_files({"name": "a", "mimeType": "text/plain", "buffer": b"secret"})
    expect(page.get_by_role("alert")).to_have_text(re.compile("^That is not a credentials file"))

    page.get_by_label("credentials file").set_input_files(shop.credentials_file)
    expect(visitor.panel("All queues")).to_contain_text("default")
    page.reload()
    expect(visitor.panel("All queues")).to_contain_text("default")
    assert shop.token not in page.content() + page.url + shop.log + page.evaluate("JSON.stringify(localStorage)")

    visitor.press("Sign out")
    assert page.evaluate("sessionStorage.length") == 0
    transfer = page.evaluate_handle(
        "text => { const data = new DataTransfer(); data.items.add(new File([text], 'c.json')); return data }",
        shop.credentials_file.read_text(),
    )
    page.get_by_role("main").dispatch_event("drop", {"dataTransfer": transfer})
    expect(visitor.panel("All queues")).to_contain_text("default")


def test_a_missing_scope_costs_one_panel_and_a_revoked_token_signs_out(visitor, api, unique):
    token = api.post("/v1/tokens", {"name": "reader", "scopes": ["tasks:read"]})
    settled(api, "tasks", {"handler": "refuse", "input": unique})
    visitor.open("attention")
    visitor.page.get_by_label("Paste a token").fill(token["token"])
    visitor.press("Sign in")
    expect(visitor.panel("Failed workflows")).to_contain_text("workflows:read")
    expect(visitor.row("Failed tasks", unique)).to_be_visible()

    api.post(f"/v1/tokens/{token['id']}/revoke")
    visitor.page.evaluate(SET_HIDDEN, False)
    expect(visitor.page.get_by_role("alert")).to_contain_text("revoked")
    expect(visitor.page.get_by_label("Paste a token")).to_be_visible()


@pytest.fixture
def frozen(browser, shop):
    """A page whose timers run only when told to. The clock belongs to the context, so it has its own."""
    with browser.new_context() as context:
        page = context.new_page()
        page.clock.install(time=0)
        page.clock.pause_at(1)
        page.add_init_script(f"sessionStorage.setItem('orbit.token', '{shop.token}'); {COUNT_FETCHES}")
        page.goto(f"{shop.url}/console#/queues")
        expect(page.get_by_role("figure", name="Throughput")).to_be_visible()
        expect(page.get_by_text("Loading")).to_have_count(0)
        yield page


def test_nothing_is_asked_while_the_tab_is_hidden(frozen):
    frozen.evaluate(SET_HIDDEN, True)
    before = frozen.evaluate("fetches")
    frozen.clock.run_for(600_000)
    assert frozen.evaluate("fetches") == before
    frozen.evaluate(SET_HIDDEN, False)
    assert frozen.evaluate("fetches") > before


def test_a_silent_node_is_reported_and_what_was_known_stays(frozen):
    queues = frozen.get_by_role("region", name="All queues")
    frozen.context.set_offline(True)
    frozen.clock.run_for(3000)
    expect(queues).to_contain_text("did not answer")
    expect(queues).to_contain_text("default")
    frozen.context.set_offline(False)
    frozen.clock.run_for(3000)
    expect(queues).not_to_contain_text("did not answer")


def test_a_schedule_is_paused_and_run_by_hand(console, api, unique):
    api.post("/v1/schedules", {"name": unique, "cron": "0 3 29 2 *", "handler": "echo"})
    console.open("schedules")
    console.press("Pause", console.page.get_by_role("row", name=unique))
    console.confirm("Pause")
    assert api.get(f"/v1/schedules/{unique}")["paused"]

    console.page.get_by_role("link", name=unique).click()
    expect(console.panel("Ticks")).to_contain_text("not ticked yet")
    console.press("Run now")
    console.confirm("Run now")
    console.panel("Ticks").get_by_role("link").click()
    expect(console.page.get_by_role("group", name="Result")).to_contain_text(unique)


def test_a_schedule_leads_to_the_start_that_its_ticks_are_skipped_for(console, api, unique):
    api.post("/v1/schedules", {"name": unique, "cron": "0 3 29 2 *", "handler": unique})
    task_id = api.post(f"/v1/schedules/{unique}/trigger")["task_id"]
    console.open(f"schedules/{unique}")
    console.panel("Details").locator(f'a[href$="{task_id}"]').click()
    expect(console.page.get_by_role("heading", name=unique)).to_be_visible()

    api.post(f"/v1/tasks/{task_id}/cancel")
    console.open(f"schedules/{unique}")
    expect(console.panel("Details")).to_contain_text("On overlap")
    expect(console.panel("Details")).not_to_contain_text("Unfinished")


def test_the_actor_tree_folds_by_keyboard_and_keeps_the_focus(console):
    console.open("actors")
    expect(console.page.get_by_role("row", name="permits")).to_be_visible()
    root = console.page.get_by_role("table").get_by_role("button").first
    root.press("Enter")
    expect(console.page.get_by_role("row")).to_have_count(2)
    expect(root).to_be_focused()
