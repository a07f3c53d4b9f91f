import logging

import pytest
import trio

from orbit.testing.engine import Engine
from tests.fuzz.wired import MockTimeScheduler, WiredNode


@pytest.fixture(autouse=True)
def _nothing_is_logged_as_a_failure(caplog):
    yield
    failures = [record for record in caplog.get_records("call") if record.levelno >= logging.WARNING]
    assert not failures, caplog.handler.format(failures[0])


@pytest.fixture
async def wired(nursery):
    """The test itself must ask for `autojump_clock`."""
    with Engine() as engine:
        engine.crash()
        scheduler = engine.machine.scheduler = MockTimeScheduler()
        nursery.start_soon(scheduler.run)
        node = engine.machine.start_node()
        while not node.node_state.is_ready():
            await trio.sleep(0.01)
        wired = WiredNode(nursery, node, engine.token)
        context = wired.context
        yield wired
        assert wired.context is context, "the namespace restarted"
        node.root.kill()
