"""What a real worker does for an application: queues, Sentry, subtasks, and the default client."""

import json
import subprocess
import sys

from orbit_bench.rig.process import environment
from tests.support import eventually

SENTRY = """
import asyncio, json, sentry_sdk
from orbit_sdk import App

def keep(event, hint):
    with open("events.jsonl", "a") as file:
        crumbs = [each["message"] for each in event["breadcrumbs"]["values"] if each.get("category") == "shop"]
        print(json.dumps([event["tags"], crumbs, event["exception"]["values"][-1]["type"]]), file=file)

quiet = dict(send_client_reports=False, auto_session_tracking=False, auto_enabling_integrations=False)
sentry_sdk.init("http://key@127.0.0.1:9/1", before_send=keep, **quiet)
app = App()

def mark(name):
    sentry_sdk.set_tag(name, "yes")
    sentry_sdk.add_breadcrumb(category="shop", message=name)

@app.task
def blocking(name):
    mark(name)
    raise KeyError

@app.task
async def awaiting(name):
    mark(name)
    await asyncio.sleep(0.05)
    raise KeyError
"""

BROKEN_TRACING = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased
from orbit_sdk import App

class Broken(TraceIdRatioBased):
    def should_sample(self, *args, **kwargs):
        raise LookupError("no tenant")

trace.set_tracer_provider(TracerProvider(sampler=Broken(1)))
app = App()
app.task(lambda: 1, name="blocking")

@app.task
async def awaiting(): ...
"""

STUCK = """
import time
from orbit_sdk import App
app = App()

@app.task(isolated=True, attempt_timeout=3)
def stuck():
    time.sleep(60)
"""

SUBTASKS = """
from orbit_sdk import App
app = App()

@app.task
def double(number: int, *, times: int = 2) -> int:
    return number * times

@app.task
def parent(number: int) -> int:
    return double.submit(number, times=3).result()
"""

FORKING = """
import multiprocessing
from handlers import double

def work(number):
    return double.submit(number).result(timeout=50)

assert work(1) == 2
with multiprocessing.get_context("fork").Pool(3) as pool:
    print(pool.map(work, range(6)), work(7))
"""


def test_sentry_gets_each_failure_once_with_a_scope_of_its_own(desk):
    worker = desk.worker(source=SENTRY)
    ids = {desk.submit(handler, f"n{n}"): f"n{n}" for n, handler in enumerate(["blocking", "awaiting"] * 3)}
    for id in ids:
        desk.rested(id)
    events = [json.loads(line) for line in (worker.folder / "events.jsonl").read_text().splitlines()]
    assert len(events) == 6
    for tags, crumbs, kind in events:
        name = ids.pop(tags["task_id"])
        assert ([tag for tag in tags if tag.startswith("n")], crumbs, kind) == ([name], [name], "KeyError")


def test_an_error_in_an_integration_ends_the_attempt(desk):
    desk.worker(source=BROKEN_TRACING)
    for handler in ("blocking", "awaiting"):
        task = desk.rested(desk.submit(handler))
        assert (task["state"], task["error"]["message"]) == ("RECONCILING", "no tenant")


def test_a_handler_that_is_killed_at_its_time_limit_is_logged_as_an_error(desk):
    worker = desk.worker(source=STUCK)
    id = desk.submit("stuck")
    eventually(lambda: f"ERROR Task {id} ('stuck') was interrupted" in worker.log)


def test_a_deadlock_is_named_and_ends_with_another_worker(desk):
    worker = desk.worker("--capacity", 1, source=SUBTASKS)
    parent = desk.submit("parent", 5)
    eventually(lambda: "Deadlock: all slots" in worker.log)
    assert parent in worker.log
    assert desk.api.get(f"/v1/queues/{desk.queue}/explain")["causes"][0]["code"] == "DEADLOCK"

    second = desk.worker(source=SUBTASKS)
    assert desk.rested(parent)["result"] == 15
    env = environment(desk.node.client_env | desk.env)
    forked = subprocess.run([sys.executable, "-c", FORKING], cwd=second.folder, env=env, capture_output=True, text=True)
    assert forked.stdout == "[0, 2, 4, 6, 8, 10] 14\n", forked.stderr


def test_a_named_queue_is_made_if_the_token_may_and_any_other_is_warned_of(desk):
    def source(queue):
        return f"from orbit_sdk import App\napp = App()\napp.task(lambda: 1, name='one', queue='{desk.queue}-{queue}')"

    def queues():
        return {queue["queue_id"] for queue in desk.api.items("/v1/queues")}

    token = desk.api.post("/v1/tokens", {"name": "w", "scopes": ["workers:connect", "workers:consume"]})["token"]
    limited = desk.worker(source=source("denied"), ORBIT_TOKEN=token)
    allowed = desk.worker("--queue", f"{desk.queue}-made", "--queue", "typo", source=source("made"))
    eventually(lambda: f"There is no queue '{desk.queue}-denied'" in limited.log)
    eventually(lambda: "There is no queue 'typo'," in allowed.log)
    assert queues() & {f"{desk.queue}-made", f"{desk.queue}-denied", "typo"} == {f"{desk.queue}-made"}
