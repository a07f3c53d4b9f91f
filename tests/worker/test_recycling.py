"""`--max-tasks` and `--max-memory`."""

from collections import Counter

import pytest
from click.testing import CliRunner

from orbit_sdk.cli.worker import worker as command
from tests.support import eventually
from tests.worker.conftest import ISOLATED


def test_a_process_runs_no_more_than_its_tasks_and_loses_none(desk):
    ids = [desk.submit(handler) for handler in ("isolated_leak", "leak") for _ in range(4)]
    worker = desk.worker("--max-tasks", 3, "--capacity", 2, source=ISOLATED)
    tasks = [desk.rested(id) for id in ids]
    assert {(task["state"], task["attempt_count"]) for task in tasks} == {("SUCCEEDED", 1)}
    assert max(Counter(task["result"] for task in tasks).values()) == 3
    assert worker.stop() == 0
    assert "WARNING" not in worker.log and "ERROR" not in worker.log


def test_a_process_that_has_grown_takes_no_further_task(desk):
    desk.worker("--max-memory", "150MB", source=ISOLATED)
    for handler in ("isolated_leak", "leak"):
        small, grown, fresh = (desk.run(handler, megabytes)["result"] for megabytes in (0, 150, 0))
        assert small == grown != fresh


def test_a_long_task_is_not_interrupted_and_holds_up_no_other(desk, tmp_path):
    desk.worker("--max-tasks", 2, "--grace", "1ms", source=ISOLATED)
    long, pid = desk.start("await_file", str(tmp_path / "go"))
    assert [desk.run("leak")["result"] == pid for _ in range(2)] == [True, False]
    (tmp_path / "go").touch()
    assert desk.rested(long)["result"] == pid


def test_a_successor_that_cannot_start_yet_waits_for_its_predecessor(desk, tmp_path):
    worker = desk.worker("--max-tasks", 1, "--grace", "1ms", source=ISOLATED, EXCLUSIVE="1")
    long, pid = desk.start("await_file", str(tmp_path / "go"))
    eventually(lambda: "Trying again once" in worker.log)
    (tmp_path / "go").touch()
    assert desk.rested(long)["result"] == pid != desk.run("leak")["result"]


@pytest.mark.parametrize("size", ["500", "0MB", "lots"])
def test_a_size_needs_a_unit(size):
    assert "like 500MB" in CliRunner().invoke(command, ["tasks:app", "--max-memory", size]).output
