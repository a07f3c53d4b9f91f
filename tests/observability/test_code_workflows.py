"""What subscriptions and metrics say of a code workflow."""

import re

from orbit.testing import harness
from orbit_sdk import App, Run, StateEvent


def test_events_and_counts_are_of_the_instance_and_its_steps_and_not_of_its_drives(fast_engine, monkeypatch):
    app, events = App(), []

    @app.task
    def notify(event: StateEvent) -> None:
        events.append((event.sequence, event.definition or event.handler, event.state))

    @app.task
    def work() -> None: ...

    @app.workflow
    async def twice(run: Run, is_last: bool) -> None:
        await run.step(work)
        await run.signal("go")
        if not is_last:
            await run.restart(True)

    def metric(name):
        text = fast_engine.request("GET", "/metrics").body.decode()
        return sum(map(float, re.findall(rf"^{name}\b.* (\S+)$", text, re.MULTILINE)))

    with monkeypatch.context() as patch:
        patch.setattr(harness, "Engine", lambda start: fast_engine)
        patch.setattr(fast_engine, "close", lambda: None)
        with harness.Harness(app) as orbit:
            orbit.client.put_subscription("all", notify, states=["RUNNING", "SUCCEEDED"])
            instance = orbit.client.start(twice, False)
            instance.signal("go")
            orbit.run_until_idle()
            assert metric("orbit_workflows_unfinished") == 1
            instance.signal("go")
            instance.result()
            orbit.run_until_idle()
            assert metric("orbit_workflows_unfinished") == metric("orbit_tasks_ready") == 0
            assert metric("orbit_tasks_finished_total") == 2 + len(events)

    steps = [("work", "RUNNING"), ("work", "SUCCEEDED")] * 2
    assert [each[1:] for each in sorted(events)] == [("twice", "RUNNING"), *steps, ("twice", "SUCCEEDED")]
