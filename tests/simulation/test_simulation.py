import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.bugs import BUGS
from tests.simulation.run import simulate

REACHED = [
    *(f"step {kind}" for kind in ["TASK", "TIMER", "POLL", "SIGNAL", "FAIL", "CALL", "MAP", "LOOP"]),
    *(f"{what} {state}" for what in ["task", "workflow"] for state in ["SUCCEEDED", "FAILED", "CANCELLED"]),
    *(f"node {fault}" for fault in ["kill", "freeze", "stop", "outage", "lose_fence", "crash_actor", "crash_service"]),
    *["compensation", "reconcile call", "tick", "delivery", "purge", "forwarded", "drill", "signal CONSUMED"],
    *["failed write", "failed read", "lost commit reply", "late write landed"],
    *["unknown error", "refusing reader", "refusing writer", "refusing commit", "slow read_time", "slow commit_time"],
    *["blocked lanes", "large row read", "node fill_memory", "shared commit", "shared value"],
    *["kill_worker", "freeze_worker", "harm_connection", "duplicate"],
    *(f"code {seen}" for seen in ["step", "sleep", "signal", "request", "missed", "send", "program", "graph", "undo"]),
    *(f"code {seen}" for seen in ["timeout", "wait_for", "cut", "gather", "group", "race", "catch"]),
    *(f"program {end}" for end in ["SUCCEEDED", "FAILED", "CANCELLED", "restarted"]),
    *["run ahead", "history read", "debounced", "signal passed on"],
    *["note kept", "note failed", "worker exit", "worker exit, handlers running", "last reports"],
]


def test_every_promise_holds_through_every_kind_of_fault():
    counts = Counter()
    for seed in range(500):
        world = simulate(seed)
        assert not world.violations, f"replay it with `make simulate SEED={seed}`"
        counts += world.counts
        if seed >= 50 and all(counts[kind] for kind in REACHED):  # Any change moves the rarest to other seeds.
            break
    assert [kind for kind in REACHED if not counts[kind]] == []


def test_a_seed_replays_exactly_in_another_process():
    seeds = range(100, 108)
    program = f"from tests.simulation.run import simulate; print([simulate(seed).digest for seed in {seeds}])"
    digests = [simulate(seed).digest for seed in reversed(seeds)][::-1]
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[2], env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    assert printed.decode().strip() == str(digests)
    assert len(set(digests)) == len(seeds)


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.__name__)
def test_a_planted_bug_is_caught(bug):
    with bug():
        violations = (violation for seed in range(300) for violation in simulate(seed).violations)
        assert any(violation.startswith(BUGS[bug]) for violation in violations)
