"""The example applications that are code pass their own tests, and run as their READMEs say."""

import shutil
import subprocess
import sys

import pytest

from tests.docs.test_manual import ROOT, python_blocks
from tests.support import Process, WorkerProcess

PRINTED = {"subscription_billing": "pro\n", "order_fulfilment": "parcel-o-1\n"}


@pytest.fixture(params=PRINTED)
def folder(request, tmp_path):
    return shutil.copytree(ROOT / "sdk/examples/apps" / request.param, tmp_path / request.param)


@pytest.fixture(scope="module")
def node(module_launch):
    return module_launch.dev()


def test_its_own_tests_pass(folder):
    finished = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_its_readme(folder, node, launch):
    launch.start(WorkerProcess(folder, node, f"{folder.name}:app"))
    [program] = python_blocks(folder / "README.md")
    command = launch.start(Process("readme", [sys.executable, "-c", program], folder, node.client_env))
    assert (command.wait(), command.log) == (0, PRINTED[folder.name])
