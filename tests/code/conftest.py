"""A harness on either database, with or without the worker's cache, and a bank whose steps end when a test says."""

import pytest

from orbit.testing import harness
from orbit_sdk import App, WaitTimeout

elsewhere = App()


@elsewhere.task
def charge(cents: int) -> str:
    """No harness has it, so `World.bank` runs it."""


@elsewhere.task(safety="IDEMPOTENT")
def look_up(cents: int) -> str:
    """Likewise."""


def keep_real_time_out(drives):
    """A worker that runs ahead adds the real time that a step took, and on the harness's clock a step takes none."""
    run_ahead = drives.run_ahead

    def at_once(task, report):
        drives._now = lambda: task.granted_at
        return run_ahead(task, report)

    drives.run_ahead = at_once


class World:
    def __init__(self, name, engine):
        self.name, self.engine, self.orbit = name, engine, None
        self.app, self.effects = App(), []

    def deploy(self, app=None):
        """Replaces the workers with ones that have this app."""
        self.close()
        self.app = app or self.app
        self.orbit = harness.Harness(self.app)
        self.orbit._drives._keeps_replaying = self.name == "replaying"
        keep_real_time_out(self.orbit._drives)
        self.client = self.orbit.client
        return self.orbit

    def effect(self, name, app=None, **options):
        """A handler that records its calls, and returns its name and input."""

        def handler(value=None, **more):
            self.effects.append((name, value) if value is not None else name)
            return [name, value]

        return (app or self.app).task(handler, name=name, **options)

    def bank(self):
        return self.engine.worker("charge", "look_up", name="bank")

    def causes(self, handle):
        self.orbit.run_until_idle()
        return {cause.code: cause.message for cause in self.client.explain_workflow(handle.id).causes}

    def blocked(self, handle):
        """Why it is."""
        with pytest.raises(WaitTimeout, match="blocked"):
            self.client.workflow(handle.id).result()
        view = self.client.get_workflow(handle.id)
        assert (view.state, view.needs_attention) == ("RUNNING", True)
        return view.blocked.message

    def result(self, handle):
        return self.client.workflow(handle.id).result()

    def close(self):
        if self.orbit is not None:
            self.orbit.close()


@pytest.fixture(params=["replaying", "cached", "mysql"])
def world(request, monkeypatch):

    engine = request.getfixturevalue("mysql_engine" if request.param == "mysql" else "fast_engine")
    with monkeypatch.context() as patch:
        patch.setattr(harness, "Engine", lambda start: engine)
        patch.setattr(engine, "close", lambda: None)
        made = World(request.param, engine)
        yield made
        made.close()
