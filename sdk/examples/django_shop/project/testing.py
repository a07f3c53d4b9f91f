from datetime import UTC, datetime

from django import test

from orbit.testing import Harness
from orbit_sdk.django import discover


class TestCase(test.TestCase):
    """`self.orbit` runs the project's tasks inside the test's transaction, on virtual time."""

    def setUp(self):
        self.orbit = self.enterContext(Harness(discover(), start=datetime(2030, 1, 1, 12, tzinfo=UTC)))

    def committing(self):
        """A `TestCase` never commits, so this stands for the commit."""
        return self.captureOnCommitCallbacks(execute=True)
