"""The README, the tutorial and the page on tasks run as written, and every link in the manual leads somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from orbit_bench.rig.process import environment
from tests.support import WorkerProcess

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


SEND = """
import shop, orbit_sdk
orbit_sdk.default_client().update_queue("mail")
print(shop.send.submit("a", subject="Hi").result(50))
"""


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def follow(launch, tmp_path):
    """Saves `shop.py`, serves it, and gives what a program then prints."""
    node = launch.dev()

    def run(shop, *program):
        if shop:
            (tmp_path / "shop.py").write_text(shop)
            launch.start(WorkerProcess(tmp_path, node, "shop:app"))
        command = [sys.executable, *program]
        finished = subprocess.run(
            command, cwd=tmp_path, env=environment(node.client_env), capture_output=True, text=True
        )
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    return run


def test_the_readme(follow):
    [shop] = python_blocks("README.md")

    assert follow(shop, "shop.py") == "charged 1200 USD\n['charged 450 EUR', 'charged 450 EUR']\n"


def test_the_tutorial(follow):
    shop, *session = python_blocks("docs/learn/tutorial.md")

    printed = follow(shop, "-c", "\n".join(session))

    assert "the bank did not answer" in printed
    assert printed.endswith("['charge']\n")


def test_the_page_on_code_workflows(follow):
    blocks = python_blocks("docs/reference/code-workflows.md")
    shop = [block for block in blocks if "@app." in block]
    session = [block for block in blocks if block not in shop]
    others = "announce.start(['a', 'b']).result(50), welcome.start('a').result(50)"
    others += ", checkout.start('a', Decimal(20_000)).result(50)"

    printed = follow("\n".join(shop), "-c", "\n".join(["from shop import *", *session, f"print({others})"]))

    assert printed == "None None declined\n"


def test_the_page_on_tasks(follow):
    assert follow(None, "-c", "\n".join(python_blocks("docs/reference/tasks.md"))) == ""


def test_the_page_on_incidents(follow):
    assert follow(None, "-c", "\n".join(python_blocks("docs/how-to/incidents.md"))) == ""


def test_the_pages_on_apps_and_policies(follow):
    shop = "\n".join(python_blocks("docs/how-to/apps.md"))
    assert follow(shop, "-c", SEND) == "Hi, a\n"
    assert follow(None, "-c", python_blocks("docs/how-to/policies.md")[0] + "print(charge(1, 2))") == "ch_1\n"


def test_the_page_for_celery_users(follow):
    assert follow(python_blocks("docs/learn/migrating.md")[0], "shop.py") == "Hello to ada@example.com\n"


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
