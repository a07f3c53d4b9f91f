"""Programs on the released SDK work with today's node, and the released examples with today's SDK."""

import json
import sys
import zipfile
from pathlib import Path

import pytest

from orbit_sdk import Client
from tests.released import shop
from tests.released.fixtures import FORMAT_1
from tests.support import Process, eventually

ARCHIVE = FORMAT_1 / "sdk.zip"
SDK = Path(__file__).parents[2] / "sdk"
SHOP = Path(shop.__file__).read_text()
RELEASED_PACKAGE = str(ARCHIVE / "orbit_sdk" / "__init__.py")
BOUGHT = {
    "price": 500,
    "attempts": ["SUCCEEDED"],
    "declined": True,
    "batch": [1, 2],
    "checkout": "charged 700",
    "steps": ["price", "review", "charge"],
}


@pytest.fixture
def node(launch):
    return launch.dev()


def start_on_released_sdk(launch, node, role):
    folder = launch.folder(role)
    (folder / "shop.py").write_text(SHOP)
    env = node.client_env | {"PYTHONPATH": str(ARCHIVE)}
    return launch.start(Process(role, [sys.executable, "shop.py", role], folder, env))


def test_a_released_worker_serves_todays_node_and_client(launch, node, tmp_path):
    start_on_released_sdk(launch, node, "work")

    with Client(credentials_file=node.credentials_file) as client:
        assert client.submit(shop.where).result(timeout=60) == RELEASED_PACKAGE
        assert shop.buy(client) == BOUGHT
        export = client.submit(shop.export, str(tmp_path / "gate"))
        eventually(lambda: json.loads(bytes(export.get().progress)) == {"done": 1})
        (tmp_path / "gate").touch()
        assert export.result(timeout=60) == "exported"


def test_a_released_client_uses_todays_node_and_worker(launch, node):
    launch.worker(node, SHOP)
    node.api.put("/v1/schedules/leap", {"handler": "where", "cron": "0 0 29 2 *", "paused": True})

    client = start_on_released_sdk(launch, node, "report")

    assert client.wait(120) == 0, client.log
    assert json.loads(client.log) == {
        "sdk": RELEASED_PACKAGE,
        "bought": BOUGHT,
        "handlers": ["charge", "export", "price", "where"],
        "schedules": [["leap", "where"]],
    }


def test_the_examples_that_other_tests_run_are_the_released_ones():
    """To change an example, first make its test run the released copy too."""
    with zipfile.ZipFile(ARCHIVE) as archive:
        names = [name for name in archive.namelist() if name.startswith("examples/") and name.endswith(".py")]
        assert len(names) == 13
        assert [name for name in names if archive.read(name) != (SDK / name).read_bytes()] == []
