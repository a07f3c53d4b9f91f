import json

import click
import pytest
from click.testing import CliRunner

from orbit_bench.rig.api import Api
from orbit_bench.rig.node import run
from orbit_bench.rig.waiting import eventually
from orbit_bench.scale import storage
from orbit_bench.scale.consoles import POLLS, open_consoles


def test_the_backlog_tool_finds_urgent_and_fair_starts_ahead_of_a_backlog():
    finished = run("orbit-backlog", "order", "--size", 5000)

    assert finished.returncode == 0, finished.stderr
    figures = json.loads(finished.stdout)
    assert figures["starts_before_critical"] == 0
    assert figures["starts_before_tenth_of_another_key"] <= 20


def test_the_width_tool_prints_a_row_for_a_case():
    finished = run("orbit-width", "sqlite", "--size", 1000)

    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.splitlines()[-1].startswith("| Batches on SQLite | tasks/s | 1,000: **")


def test_the_storage_tool_finds_each_kind_of_key_and_every_open_failure():
    finished = CliRunner().invoke(storage.main, ["incident", "--tasks", "200"], catch_exceptions=False)

    assert finished.exit_code == 0, finished.output
    assert json.loads(finished.stdout)["open_failures"] == 10


def test_an_open_console_makes_each_of_its_requests_and_a_refusal_fails_the_measurement(launch):
    node = launch.dev(None, "--log-level", "debug")
    with open_consoles(node.api, 1):
        assert eventually(lambda: all(path.partition("?")[0] in node.log for path, _ in POLLS))

    with pytest.raises(click.ClickException, match="gave 401"), open_consoles(Api(node.url), 1):
        pass
