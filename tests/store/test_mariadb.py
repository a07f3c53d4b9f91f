"""The tests that use the shared MySQL server, run again on MariaDB."""

import subprocess
import sys
from pathlib import Path

import pytest

from orbit_bench.rig.mysql import Mariadbd
from orbit_bench.rig.process import environment

SUITES = ["tests/store", "tests/triggers/test_outbox.py", "tests/faults/test_restores.py"]


@pytest.mark.soak
def test_the_store_and_the_outbox_work_on_mariadb(tmp_path):
    with Mariadbd(tmp_path) as server:
        finished = subprocess.run(
            [sys.executable, "-m", "pytest", "--quiet", *SUITES],
            cwd=Path(__file__).parents[2],
            env=environment({"ORBIT_TEST_MYSQL_URL": server.url}),
            capture_output=True,
            text=True,
        )

    assert finished.returncode == 0, finished.stdout + finished.stderr
