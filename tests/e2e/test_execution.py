"""The whole path, checked by `orbit-exec-load` against a production node on MySQL over TLS."""

import json

import pytest

from tests.support import run

soak = pytest.mark.soak


@pytest.mark.parametrize(
    ("requests", "durations", "lease"),
    [
        (96, "0ms", "30s"),
        (12, "0ms,100ms,1s", "30s"),
        (6, "5s", "4s"),
        pytest.param(96, "0ms,100ms,1s", "30s", marks=soak),
        pytest.param(6, "35s", "30s", marks=soak),
        pytest.param(10_000, "0ms", "30s", marks=soak),
    ],
)
def test_every_task_runs_once_and_reads_back(launch, mysql_url, tls, requests, durations, lease):
    node = launch.serve(mysql_url, tls=tls, lease=lease)
    finished = run("orbit-exec-load", "-requests", requests, "-durations", durations, env=node.client_env, timeout=150)
    report = json.loads(finished.stdout)

    assert (finished.returncode, report["complete"], report["errors"]) == (0, True, {})
    assert report["verified_success"] == report["handler_calls"] == report["worker_started"] == requests
    assert report["worker_reconnects"] == 0
    if requests == 6:  # These outlast their lease.
        assert report["worker_renewals_confirmed"] >= 2
