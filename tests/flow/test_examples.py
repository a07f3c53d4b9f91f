"""The workflow examples, run as their headers say."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import eventually

EXAMPLES = Path(__file__).parents[2] / "sdk" / "examples"


@pytest.fixture
def run_example(flow_node, serve_app):
    def run(name):
        worker = serve_app(f"{name}:app", EXAMPLES)
        command = [sys.executable, EXAMPLES / f"{name}.py"]
        finished = subprocess.run(command, env=os.environ | flow_node.client_env, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout, worker

    return run


def test_rejected_and_forgotten_orders_are_refunded_once(run_example):
    output, worker = run_example("order_approval")

    assert output.startswith("Shipped parcel-small\nShipped parcel-approved\n")
    assert "rejected: Unknown address" in output
    assert "expired: Nobody reviewed forgotten" in output
    eventually(lambda: worker.log.count("Refunded") == 2)
    assert "Refunded rejected" in worker.log
    assert "Refunded forgotten" in worker.log


def test_an_export_ends_by_polling_by_running_out_or_by_a_signal(run_example):
    output, _ = run_example("slow_export")

    assert output.splitlines() == ["exports/orders.csv", "gave up on events", "webhook/users.csv"]


def test_recovery_repeats_no_finished_step(run_example):
    output, worker = run_example("manual_recovery")

    assert "No tax rate for NO" in output
    assert output.endswith("Invoice NO-0001: 12500 cents\n")
    assert worker.log.count("Took an invoice number") == 1
