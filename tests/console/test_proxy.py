"""The console behind nginx, under a path prefix."""

import pytest
from playwright.sync_api import expect

from tests.console.console import Console
from tests.support import eventually
from tests.support.nginx import start_as_in_the_guide


@pytest.fixture
def page(browser):
    with browser.new_context(ignore_https_errors=True) as context:  # The certificate's authority is a throwaway.
        yield context.new_page()


def test_the_console_stays_under_the_prefix(page, shop, launch, tls):
    shop.api.put("/v1/queues/mail%2Feu", {"paused": True})
    url = start_as_in_the_guide(launch, [shop], tls)
    console = Console(page, url)
    for entrance in ("", "/", "/console/"):
        page.goto(url + entrance)
        assert page.url.startswith(f"{url}/console")

    page.get_by_label("credentials file").set_input_files(shop.credentials_file)
    console.panel("All queues").get_by_role("link", name="mail/eu").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("mail/eu")
    console.press("Resume queue")
    eventually(lambda: not shop.api.get("/v1/queues/mail%2Feu")["paused"], 30)
    assert [each for each in console.requested if not each.startswith(url)] == []

    launch.processes[0].kill()
    console.poll_now()
    expect(page.get_by_text("did not answer").first).to_be_visible()
    assert console.faults == []
