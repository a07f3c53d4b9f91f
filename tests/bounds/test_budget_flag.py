"""`orbit serve --memory`."""

import pytest

from tests.support import run


def test_the_budget_reaches_the_node(launch, tmp_path):
    database = f"sqlite:///{tmp_path}/orbit.db"
    first = launch.dev(database)
    first.stop()

    page = launch.serve(database, "--memory", "1.5GiB", beside=first).api.request("GET", "/metrics").body.decode()

    [line] = [line for line in page.splitlines() if line.startswith("orbit_node_memory_for_waiting_bytes")]
    assert float(line.split()[-1]) == 1 << 30


@pytest.mark.parametrize("size", ["100MiB", "1024", "much", "-1G"])
def test_a_budget_that_cannot_be_met_is_refused(size):
    refused = run("orbit", "serve", "--database", "sqlite:///unused.db", f"--memory={size}")

    assert (refused.returncode, "at least 576MiB" in refused.stderr) == (2, True)
