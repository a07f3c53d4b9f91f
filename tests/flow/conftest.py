from pathlib import Path

import pytest

from tests.support import WorkerProcess

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def flow_node(module_launch):
    """What the builder emits does not depend on the database, so one engine is enough."""
    return module_launch.dev()


@pytest.fixture(scope="module")
def serve_app(module_launch, flow_node):
    """`serve_app("module:app", folder)` runs a worker for code that is found in that folder."""

    def serve(app, folder):
        environment = {"PYTHONPATH": str(ROOT / folder), "PYTHONUNBUFFERED": "1"}
        return module_launch.start(WorkerProcess(module_launch.folder("worker"), flow_node, app, env=environment))

    return serve
