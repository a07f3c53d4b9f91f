import pytest

from tests.released.fixtures import Released


@pytest.fixture
def released(database_url, runner):
    """The test runs once on each database."""
    opened = Released(database_url, runner)
    with opened.engine:
        yield opened
