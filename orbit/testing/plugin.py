"""The fixtures that pytest finds once Orbit is installed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from orbit.testing.harness import Harness
    from orbit_sdk import App


@pytest.fixture
def orbit_app() -> "App | None":
    """Override this to give the `App` whose handlers `orbit` runs."""
    return None


@pytest.fixture
def orbit(orbit_app: "App | None") -> Iterator["Harness"]:
    """A fresh Orbit in this process, on virtual time."""
    from orbit.testing.harness import Harness

    with Harness(orbit_app) as harness:
        yield harness
