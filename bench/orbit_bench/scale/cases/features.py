"""What a handler or a workflow can use."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec import Raw

from orbit_bench.rig.deployment import Deployment
from orbit_bench.rig.process import Process
from orbit_bench.rig.waiting import eventually
from orbit_bench.scale import feature_handlers as handlers
from orbit_bench.scale.cases.common import CALLERS, case, start
from orbit_bench.scale.timing import CAPACITY, expect, seconds, submit, succeeded, task, throughput
from orbit_sdk.wire.tasks import SubmitTask

DEBOUNCE_KEYS = 100


@case("Batches, a handler with three `arguments`", "tasks/s", 4000, 40_000)
def arguments(deployment: Deployment, count: int) -> float:
    client = start(deployment, handlers.APP)
    tasks = [SubmitTask("add", Raw(b"1"), arguments=Raw(b'{"second":2,"third":%d}' % each)) for each in range(count)]
    rate = throughput(client, tasks)
    expect(client.task(submit(client, tasks[:1])).result(60), 3, "a sum")
    return rate


@case("Batches, with one middleware", "tasks/s", 4000, 40_000)
def middleware(deployment: Deployment, count: int) -> float:
    client = start(deployment, handlers.WRAPPED_APP)
    return throughput(client, [task(number, "echo_wrapped") for number in range(count)])


@case("Batches, an isolated handler, 4 slots", "tasks/s", 400, 4000)
def isolated(deployment: Deployment, count: int) -> float:
    client = start(deployment, handlers.ISOLATED_APP, 4)
    tasks = [task(number, "echo_isolated") for number in range(count)]
    throughput(client, tasks[:400])  # Its processes start when they are first needed.
    return throughput(client, tasks)


@case("Batches, each task committing a note", "tasks/s", 2000, 20_000)
def notes(deployment: Deployment, count: int) -> float:
    client = start(deployment, handlers.APP)
    rate = throughput(client, [task(number, "noting") for number in range(count)])
    expect([len(each.notes) for each in client.list_tasks(limit=1)], [1], "a task's notes")
    return rate


@case("Debounced submits in batches, over 100 keys", "submits/s", 2000, 20_000)
def debouncing(deployment: Deployment, count: int) -> float:
    client = start(deployment)
    tasks = [task(each, debounce_key=f"key-{each % DEBOUNCE_KEYS}", delay_ms=600_000) for each in range(count)]
    rate = count / seconds(partial(submit, client, tasks))
    expect(client.get_queue().counts.delayed, min(count, DEBOUNCE_KEYS), "waiting tasks")
    return rate


@case("Django's `submit_on_commit`, a transaction for each task, through the relay", "tasks/s", 200, 2000)
def django(deployment: Deployment, count: int) -> float:
    def python(name: str, *arguments: object) -> Process:
        return deployment.start(Process(name, [sys.executable, "-m", *arguments], deployment.folder(name), env))

    def finish(process: Process) -> None:
        expect(process.wait(600), 0, f"{process.log}\nThe exit status of {process.name}")

    project, node = "orbit_bench.scale.django_project", deployment.dev(deployment.new_database())
    env = {**node.client_env, "DJANGO_SETTINGS_MODULE": f"{project}.settings", "DATABASE": deployment.new_database()}
    finish(python("migrate", "django", "migrate"))
    python("worker", "django", "orbit_worker", "--capacity", CAPACITY)
    eventually(lambda: deployment.workers_of("default"), what="Django's worker to connect")
    finish(producer := python("producer", f"{project}.produce", count))
    eventually(lambda: succeeded(deployment.client) == count)
    return count / (time.monotonic() - float(producer.log.split()[-1]))


@case("This many code workflows of three steps", "steps/s", 400, 4000)
def code_workflows(deployment: Deployment, count: int, steps: int = 3) -> float:
    client = start(deployment, handlers.APP)

    def run_all() -> None:
        expect(client.results(client.start_many(handlers.counting, [steps] * count), 600), [steps] * count, "results")

    return count * steps / seconds(run_all)


@case("One code workflow of this many steps", "steps/s", 100, 1000)
def code_steps(deployment: Deployment, count: int) -> float:
    return code_workflows(deployment, 1, count)


@case("Signals that each end a code workflow, 32 threads", "signals/s", 300, 3000)
def code_signals(deployment: Deployment, count: int) -> float:
    client = start(deployment, handlers.APP)
    handles = client.start_many("signalled", [None] * count)

    def end_all() -> None:
        with ThreadPoolExecutor(CALLERS) as pool:
            list(pool.map(lambda number: handles[number].signal("go", number), range(count)))
        expect(client.results(handles, 600), list(range(count)), "results")

    return count / seconds(end_all)


@case("Requests that code workflows answer, 32 threads with a workflow each", "requests/s", 300, 3000)
def code_requests(deployment: Deployment, count: int) -> float:
    def ask(first: int) -> None:
        for number in range(first, count, CALLERS):
            expect(handles[first].request("echo", number), number, "a reply")

    handles = start(deployment, handlers.APP).start_many("answering", [None] * CALLERS)
    with ThreadPoolExecutor(CALLERS) as pool:
        return count / seconds(lambda: list(pool.map(ask, range(CALLERS))))


@case("This many streams of 100 chunks, emitted and read, 32 threads", "chunks/s", 100, 1000)
def streams(deployment: Deployment, count: int) -> float:
    def follow(_: int) -> None:
        expect([chunk.value for chunk in client.submit(handlers.emitting, 100).stream()], list(range(100)), "chunks")

    client = start(deployment, handlers.APP)
    with ThreadPoolExecutor(CALLERS) as pool:
        return 100 * count / seconds(lambda: list(pool.map(follow, range(count))))
