"""What a worker logs, and how that gives way to the application's own set-up."""

import json
import sys

import pytest

from tests.support import Process

SOURCE = """
import logging, logging.config
from orbit_sdk import App

app, log = App(), logging.getLogger("shop")
{at_import}

@app.task
def speak(text):
    {later}
    log.debug("quiet")
    log.info("said %s", text)
    logging.warning("by the root", extra={{"task_id": "mine"}})
    try:
        1 / 0
    except ZeroDivisionError:
        log.exception("caught")
"""
DICT_CONFIG = """logging.config.dictConfig({
    "version": 1,
    "formatters": {"own": {"format": "own %(message)s in %(handler)s"}},
    "handlers": {"own": {"class": "logging.StreamHandler", "formatter": "own"}},
    "loggers": {"shop": {"handlers": ["own"], "level": "INFO"}},
})"""


def source(at_import="", later=""):
    return SOURCE.format(at_import=at_import, later=later)


def test_an_apps_lines_appear_with_their_task_and_stay_text(desk):
    worker = desk.worker(source=source('logging.info("importing")'))
    id = desk.run("speak", "\x1b[2J\nforged")["id"]
    (line,) = (line for line in worker.log.splitlines() if "forged" in line)
    assert r"INFO said \x1b[2J\nforged" in line and line.endswith(f"task_id={id} handler=speak")
    assert "importing" in worker.log and "ZeroDivisionError" in worker.log and "quiet" not in worker.log


def test_the_sdk_runs_a_worker_that_logs_json(desk, launch):
    start = ["-m", "orbit_sdk", "worker", "shop:app", "--log-format", "json", "--log-level", "debug"]
    folder = launch.folder("sdk")
    (folder / "shop.py").write_text(source())
    worker = launch.start(Process("sdk", [sys.executable, *start], folder, desk.node.client_env | desk.env))
    id = desk.run("speak", "hello")["id"]
    assert worker.stop() == 0
    lines = {line["message"]: line for line in map(json.loads, worker.log.splitlines())}
    assert (lines["quiet"]["task_id"], lines["quiet"]["handler"]) == (id, "speak")
    assert lines["by the root"]["task_id"] == "mine"
    assert "ZeroDivisionError" in lines["caught"]["traceback"]
    assert desk.node.token not in worker.log


@pytest.mark.parametrize(
    ("setup", "said"),
    [
        ({"at_import": 'logging.basicConfig(level="INFO", format="own %(message)s")'}, ["own said it"]),
        ({"later": 'logging.basicConfig(format="own %(message)s")'}, []),
        ({"at_import": DICT_CONFIG}, ["own said it in speak"]),
    ],
    ids=["basicConfig", "later, at its default level", "dictConfig"],
)
def test_an_apps_own_set_up_is_kept(desk, setup, said):
    worker = desk.worker(source=source(**setup))
    desk.run("speak", "it")
    assert [line for line in worker.log.splitlines() if "said" in line] == said
    assert worker.log.count("caught") == worker.log.count("own caught") == worker.log.count("Connected to") == 1
