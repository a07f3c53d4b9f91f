"""Schedules that are declared in Python."""

import json

import pytest

from orbit.testing import Harness
from orbit_sdk import App, Flow, Tick
from tests.support import eventually, run
from tests.triggers.helpers import token

CODE = """
    from orbit_sdk import App

    app = App()

    @app.schedule("{cron}", name="{name}")
    @app.task
    def job() -> str:
        return "ran"
"""


@pytest.fixture(scope="module")
def orbit(module_launch):
    return module_launch.dev()


def apply(orbit, worker, *options):
    finished = run(
        "orbit", "schedules", "apply", "handlers", "--json", *options, env=orbit.client_env, cwd=worker.folder
    )
    return {row["name"]: row["change"] for row in json.loads(finished.stdout)}


def test_a_worker_creates_a_schedule_and_only_apply_changes_it(orbit, launch):
    old = launch.worker(orbit, CODE.format(name="job", cron="@yearly"))
    eventually(lambda: orbit.api.get("/v1/schedules/job"))
    orbit.api.post("/v1/schedules/job/pause")
    orbit.api.put("/v1/schedules/by-hand", {"cron": "@yearly", "handler": "job"})

    new = launch.worker(orbit, CODE.format(name="job", cron="@monthly"))
    eventually(lambda: "`orbit schedules apply handlers:app` updates it" in new.log)
    assert apply(orbit, new) == {"job": "updated"}
    old.restart()
    eventually(lambda: "differs" in old.log)
    view = orbit.api.get("/v1/schedules/job")
    assert (view["cron"], view["paused"]) == ("@monthly", True)

    renamed = launch.worker(orbit, CODE.format(name="renamed", cron="@monthly"))
    eventually(lambda: orbit.api.get("/v1/schedules/renamed"))
    assert apply(orbit, renamed, "--prune") == {"renamed": "unchanged", "job": "deleted"}
    assert [each["name"] for each in orbit.api.items("/v1/schedules")] == ["by-hand", "renamed"]


def test_a_worker_without_the_scope_warns_and_still_serves(orbit, launch):
    limited = token(orbit.api, "workers:connect", "workers:consume")
    worker = launch.worker(orbit, CODE.format(name="denied", cron="@yearly"), env={"ORBIT_TOKEN": limited})

    task = orbit.api.post("/v1/tasks", {"handler": "job"})

    assert orbit.api.get(f"/v1/tasks/{task['id']}", wait_ms=60_000)["result"] == "ran"
    eventually(lambda: "schedules:write" in worker.log)


def test_a_handler_and_a_workflow_get_typed_ticks():
    app, seen = App(), []

    @app.task(queue="reports", version=2)
    def count(tick: Tick[list[int]]) -> None:
        seen.append((tick.schedule, tick.scheduled_at.minute, tick.input))

    @app.workflow
    def flow(w: Flow, tick: Tick[list[int]]) -> None:
        w.task("count", count, tick)

    with Harness(app) as harness:
        harness.client.create_schedule("task", count, every=3600, input=[1])
        harness.client.create_schedule("flow", flow, cron="@hourly", input=[2])
        harness.advance(hours=1)

        with pytest.raises(ValueError, match=r"annotate its input as Tick\[T\]"):
            harness.client.create_schedule("mistyped", count, every=60, input="text")

    assert sorted(seen) == [("flow", 0, [2]), ("task", 0, [1])]


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda app, job: app.schedule(job), "one timing"),
        (lambda app, job: app.schedule()(job), "cron="),
        (lambda app, job: app.schedule("@daily", every=5)(job), "not both"),
        (lambda app, job: app.schedule("@daily", zone="UTC")(job), "no option 'zone'"),
        (lambda app, job: app.schedule("@daily", overlap="never")(job), "overlap"),
        (lambda app, job: app.schedule("@daily")(print), "decorate it with @app.task"),
        (lambda app, job: app.schedule("@daily")(app.schedule("@hourly")(job)), "Two schedules"),
    ],
)
def test_a_mistaken_declaration_raises_at_import(declare, words):
    app = App()

    with pytest.raises((TypeError, ValueError), match=words):
        declare(app, app.task(lambda: None, name="job"))
