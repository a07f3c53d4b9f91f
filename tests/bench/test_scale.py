import json

from orbit_bench.rig.node import run


def test_the_backlog_tool_finds_urgent_and_fair_starts_ahead_of_a_backlog():
    finished = run("orbit-backlog", "order", "--size", 5000)

    assert finished.returncode == 0, finished.stderr
    figures = json.loads(finished.stdout)
    assert figures["starts_before_critical"] == 0
    assert figures["starts_before_tenth_of_another_key"] <= 20


def test_the_width_tool_prints_a_row_for_a_case():
    finished = run("orbit-width", "sqlite", "--smallest")

    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.splitlines()[-1].startswith("| Batches on SQLite | tasks/s | 10,000: **")
