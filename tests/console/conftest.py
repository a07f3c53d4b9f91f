"""Headless Chromium, a node with a worker, and a console that is signed in to it."""

import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.console import Console
from tests.support.processes import Launcher

PATIENCE_MS = 30_000
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
SHOP = (Path(__file__).parent / "shop.py").read_text()


def find_chromium(playwright):
    if found := os.environ.get("ORBIT_TEST_CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None):
        return found
    if not Path(playwright.chromium.executable_path).exists():
        subprocess.run([sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"], check=True)
    return playwright.chromium.executable_path


# Not for the session: while Playwright is open, its event loop keeps other tests from running one of their own.
@pytest.fixture(scope="package")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=find_chromium(playwright), args=["--disable-gpu"])
        yield chromium
        chromium.close()


@pytest.fixture(scope="package")
def shop(tmp_path_factory):
    """A node on SQLite, whose queue `default` is served by the handlers of shop.py."""
    with Launcher(tmp_path_factory) as launcher:
        node = launcher.dev()
        launcher.worker(node, SHOP)
        node.wait_until(lambda: node.api.get("/v1/workers")["items"], "see its worker")
        yield node


@pytest.fixture(scope="package")
def context(browser):
    context = browser.new_context(viewport={"width": 1360, "height": 900})
    context.set_default_timeout(PATIENCE_MS)
    return context


@pytest.fixture
def visitor(context, shop):
    """A tab that has not signed in. The test fails if a script does, or if the page breaks its security policy."""
    console = Console(context.new_page(), shop.url)
    yield console
    console.page.close()
    assert console.faults == []
    assert [url for url in console.requested if not url.startswith(shop.url + "/") or shop.token in url] == []


@pytest.fixture
def console(visitor, shop):
    visitor.remember(shop.token)
    return visitor


@pytest.fixture
def api(shop):
    return shop.api


@pytest.fixture
def unique():
    """It has no digits, so errors that have it are a group of their own."""
    return uuid.uuid4().hex[:12].translate(str.maketrans("0123456789", "ghijklmnop"))
