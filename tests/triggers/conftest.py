from datetime import UTC, datetime

import pytest

from orbit.testing.engine import Engine


@pytest.fixture
def orbit():
    """Half a minute past noon, so that no tick is near. On SQLite, whose clock is virtual too."""
    with Engine(start=datetime(2030, 1, 1, 12, 0, 30, tzinfo=UTC)) as engine:
        yield engine
