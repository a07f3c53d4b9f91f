import os

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.databases", "tests.support.engines", "tests.support.processes"]

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session", autouse=True)
def _no_outside_settings():
    """Tests must not reach the node that the developer's shell points at."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("ORBIT_") and not name.startswith("ORBIT_TEST_")]:
            patch.delenv(name)
        yield
