import pytest

from tests.weave.building import HANDLERS


@pytest.fixture
def worker(engine):
    return engine.worker(*HANDLERS)
