import pytest

from tests.workflows.helpers import HANDLERS


@pytest.fixture
def worker(engine):
    return engine.worker(*HANDLERS)
