"""A production node on MySQL, over TLS and under load, is killed, stopped and cut off from its database."""

import pytest

from orbit_bench.rig.proxy import LONE_COMMIT
from tests.e2e.traffic import HANDLERS, Traffic
from tests.support import Proxy

# Each takeover waits out a share of the lease, so a short one keeps these tests quick.
LEASE = "6s"
STOP_DEADLINE_SECONDS = 30


def sizes(quick, full):
    """The number of faults, and each submitter's pause between tasks."""
    return pytest.mark.parametrize(("faults", "pause"), [(quick, 0.02), pytest.param(full, 0, marks=pytest.mark.soak)])


@pytest.fixture
def traffic_through(launch, tls, point_at):
    def prepare(database, pause):
        node = launch.serve(database, tls=tls, lease=LEASE)
        point_at(node)
        return Traffic(node, launch.worker(node, HANDLERS, "--capacity", 64), pause)

    return prepare


@sizes(quick=3, full=30)
def test_a_node_killed_again_and_again_loses_nothing_and_runs_nothing_twice(traffic_through, mysql_url, faults, pause):
    with traffic_through(mysql_url, pause) as traffic:
        for _ in range(faults):
            traffic.wait_for_more(50)
            traffic.node.restart()
        traffic.wait_for_more(50)
    traffic.assert_each_task_succeeded_and_ran_once()


@sizes(quick=4, full=100)
@pytest.mark.parametrize("cut", [Proxy.cut_after, Proxy.cut_before], ids=["reply", "request"])
def test_a_lost_commit_loses_nothing_and_runs_nothing_twice(traffic_through, mysql_url, cut, faults, pause):
    with Proxy.to(mysql_url) as proxy:
        with traffic_through(proxy.route(mysql_url), pause) as traffic:
            for commit in [LONE_COMMIT, b"COMMIT"] * (faults // 2):
                traffic.wait_for_more(30)
                assert cut(proxy, commit).wait(60)
            traffic.wait_for_more(30)
        traffic.assert_each_task_succeeded_and_ran_once()


@sizes(quick=1, full=20)
def test_sigterm_stops_a_loaded_node_cleanly(traffic_through, mysql_url, faults, pause):
    with traffic_through(mysql_url, pause) as traffic:
        for _ in range(faults):
            traffic.wait_for_more(50)
            assert traffic.node.stop(STOP_DEADLINE_SECONDS) == 0
            assert "Traceback" not in traffic.node.log
            traffic.node.start()
        traffic.wait_for_more(50)
    traffic.assert_each_task_succeeded_and_ran_once()
