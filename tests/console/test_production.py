"""The console as it is used in production: with a role's token, and on MySQL through a node that forwards."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.conftest import SHOP
from tests.console.console import Console, at_rest, settled, start
from tests.support import Api

STEPS = {"review": {"kind": "SIGNAL", "signal": "verdict"}}


def named(words):
    return re.compile(words, re.IGNORECASE)


def is_refused(reply):
    return reply.status in (401, 403) or reply.status >= 500


@pytest.fixture
def tab(context):
    with context.new_page() as page:
        yield page


def test_the_main_paths_on_mysql_through_a_forwarding_node(tab, launch, mysql_url, unique):
    owner = launch.dev(mysql_url)
    launch.worker(owner, SHOP)
    token = owner.api.post("/v1/tokens", {"name": "grace", "role": "operator"})["token"]
    other, api = launch.serve(mysql_url, beside=owner), owner.api
    task = settled(api, "tasks", {"handler": "charge", "input": "the bank did not answer"})
    workflow = start(api, unique, STEPS, {"$ref": ["steps", "review"]})
    console, replies, main = Console(tab, other.url), [], tab.get_by_role("main")
    tab.on("response", lambda reply: "/v1/" in reply.url and replies.append(reply))

    console.open()
    tab.get_by_label(named("token")).fill(token)
    console.press("Sign in")
    expect(main.get_by_role("link", name="default").first).to_be_visible()

    console.open("tasks")
    main.locator(f"a[href*='{task['id']}']").first.click()
    expect(main).to_contain_text("the bank did not answer")
    main.get_by_role("button", name=named("^resolve( task)?$")).first.click()
    console.dialog.get_by_label(named("it happened")).check()
    console.dialog.get_by_role("textbox", name=named("^result")).fill("17")
    console.dialog.get_by_role("button", name=named("^resolve")).click()
    expect(console.dialog).to_have_count(0)
    assert at_rest(api, "tasks", task)["result"] == 17

    console.open("workflows")
    main.locator(f"a[href*='{workflow['id']}']").first.click()
    main.get_by_role("button", name=named("send this signal")).first.click()
    console.dialog.get_by_role("textbox", name=named("payload")).fill("18")
    console.dialog.get_by_role("button", name=named("^send")).click()
    assert at_rest(api, "workflows", workflow)["output"] == 18
    expect(main).to_contain_text("Succeeded")

    assert console.faults == []
    assert [reply.url for reply in replies if is_refused(reply)] == []
    assert {reply.request.method for reply in replies if "orbit-forwarded" in reply.headers} == {"GET", "POST"}
    assert "grace" in {entry["token_name"] for entry in api.items("/v1/audit") if entry["target"] == task["id"]}


def test_a_viewer_can_read_every_page(visitor, shop, api, unique):
    token = api.post("/v1/tokens", {"name": "support", "role": "viewer"})["token"]
    task = settled(api, "tasks", {"handler": "echo", "input": unique})
    graph = start(api, unique, STEPS)
    api.post("/v1/schedules", {"name": unique, "handler": "echo", "cron": "@yearly"})
    page, refused, waiting = visitor.page, [], set()
    page.on("request", lambda request: "wait_ms" in request.url or waiting.add(request))
    page.on("requestfailed", lambda request: waiting.discard(request))
    page.on("response", lambda reply: waiting.discard(reply.request))
    page.on("response", lambda reply: is_refused(reply) and refused.append(reply.url))
    visitor.remember(token)
    visitor.open()
    links = page.get_by_role("navigation").locator("a[href^='#/']")
    expect(links.filter(has_text="Audit")).to_be_visible()
    addresses = [link.get_attribute("href")[2:] for link in links.all()]
    addresses += ["queues/default", f"tasks/{task['id']}", f"workflows/{graph['id']}", f"schedules/{unique}"]

    for address in addresses:
        visitor.open(address)
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        while page.wait_for_timeout(50) or waiting:
            pass

    assert refused == []
    assert Api(shop.url, token).request("DELETE", f"/v1/schedules/{unique}").status == 403
    api.request("DELETE", f"/v1/schedules/{unique}")
