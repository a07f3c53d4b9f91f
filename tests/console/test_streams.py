"""Streams in a browser: the console's panel, and the chat agent's own page."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.support import Process, WorkerProcess, free_port

CHAT_AGENT = Path(__file__).parents[2] / "sdk/examples/apps/chat_agent"
COUNTER = """
from orbit_sdk import App, current_task

app = App()

@app.task
def recite() -> None:
    for number in range(1, 1501):
        current_task().emit(f"<{number}>")
"""


def test_the_console_pages_through_a_stream(console, shop, launch):
    launch.worker(shop, COUNTER)
    task = shop.api.post("/v1/tasks", {"handler": "recite"})
    shop.api.get(f"/v1/tasks/{task['id']}", wait_ms=30_000)

    console.open(f"tasks/{task['id']}")
    expect(console.panel("Stream")).to_contain_text("Attempt 1<1><2><3>")
    console.press("Next", console.panel("Stream"))
    expect(console.panel("Stream")).to_contain_text("<1500>Chunks 1,025 to 1,500 of 1,500")


def test_the_chat_agents_page_survives_a_reload_and_a_restart_of_its_server(context, console, shop, launch):
    folder, port = shutil.copytree(CHAT_AGENT, launch.folder("chat"), dirs_exist_ok=True), free_port()
    launch.start(WorkerProcess(folder, shop, "chat_agent:app", env={"SECONDS_PER_TOKEN": "0.02"}))
    web = launch.start(Process("web", [sys.executable, "web.py", port], folder, shop.client_env))
    web.wait_until(lambda: "Open" in web.log, "listen")

    with context.new_page() as page:
        page.goto(f"http://127.0.0.1:{port}")
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("log")).to_contain_text("Let me")
        page.reload()
        expect(page.get_by_role("button", name="Approve")).to_be_visible()
        web.kill()
        web.restart().wait_until(lambda: web.log.count("Open") == 2, "listen again")
        page.get_by_role("button", name="Approve").click()

        expect(page.get_by_role("log").get_by_role("paragraph")).to_have_count(9)
        lines = [line.strip() for line in page.get_by_role("paragraph").all_text_contents()]
        chat_id = page.url.partition("#")[2]

    assert [*lines[:2], *sorted(lines[2:4]), *lines[4:]] == [
        "Where is my order A17?",
        "Let me look at your order and its parcel.",
        "find_order: A17 cost 42.00",
        "track_parcel: A17 was lost in transit",
        "The parcel was lost, so I will ask for a refund.",
        "Refund order A17? Approved.",
        "refund: paid 42.00 for A17",
        "Your refund is on its way. Sorry about the parcel.",
        "The chat has ended: succeeded.",
    ]
    console.open(f"workflows/{chat_id}")
    expect(console.panel("Stream")).to_contain_text("thinkAttempt 1Your refund is on its way.")
