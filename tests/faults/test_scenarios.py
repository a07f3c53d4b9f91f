"""`orbit-faults`: short forms of most scenarios, and under `soak` all of them with default settings."""

import pytest

from orbit_bench.faults.handlers import Job
from orbit_bench.faults.run import QUICK, run_scenario
from orbit_bench.faults.scenarios import SCENARIOS
from tests.support import run

# These wait out long time-outs, repeat what another test shows, or only mean something at full size.
SLOW = {"kill-worker", "freeze-worker", "silence-database-link", "kill-mysql", "freeze-mysql", "lose-primary"}
SLOW |= {"restart-workers", "restore-backup", "slow-reader", "slow-commits", "overload", "soak"}
SLOW |= {"group-replication", "kill-process"}


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name not in SLOW])
def test_promises_hold(cluster, name):
    outcome = run_scenario(SCENARIOS[name], cluster, QUICK)

    assert outcome.failures == []
    assert outcome.figures["tasks acknowledged"] > 20


def test_a_scenario_fails_when_work_is_lost_or_runs_twice(cluster):
    def cheat(running):
        running.traffic.tasks[10**6] = "0" * 32
        running.traffic.ledger.note("charged", Job("", 1))

    failures = " ".join(run_scenario(cheat, cluster, QUICK).failures)

    assert "1 acknowledged tasks are lost" in failures
    assert "1 RECONCILE_ONLY handlers ran twice" in failures


def test_the_command_lists_its_scenarios_and_refuses_others():
    listed, refused = run("orbit-faults", "--list"), run("orbit-faults", "kill-everything")

    assert [line.split()[0] for line in listed.stdout.splitlines()] == list(SCENARIOS)
    assert refused.returncode == 2
    assert "kill-node" in refused.stderr


@pytest.mark.soak
@pytest.mark.parametrize("line", [*SCENARIOS, "--tls kill-node freeze-node rolling-restart reconnect-storm"])
def test_promises_hold_at_full_size(line):
    finished = run("orbit-faults", *line.split(), timeout=3000)

    assert finished.returncode == 0, finished.stdout + finished.stderr
