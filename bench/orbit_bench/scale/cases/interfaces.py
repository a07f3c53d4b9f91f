"""The ways in which work reaches a node and its workers."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from typing import Any

import click
import psutil

from orbit_bench.rig.deployment import Deployment
from orbit_bench.rig.node import Node, admin, run
from orbit_bench.scale.cases.common import CALLERS, awaited, case, one_by_one, start
from orbit_bench.scale.consoles import open_consoles
from orbit_bench.scale.handlers import APP, echo
from orbit_bench.scale.timing import CAPACITY, seconds, submit, task, throughput, wait_until_stored
from orbit_sdk import AsyncClient, Client, configure, default_async_client, default_client

WATCHED_TASKS = 120_000  # Enough to outlast a round of the slowest lists


@case("Plain HTTP, a request for each task, 32 connections", "tasks/s", 1000, 10_000)
def http(deployment: Deployment, count: int) -> float:
    def post(numbers: range) -> None:
        with closing(HTTPConnection("127.0.0.1", deployment.node.port)) as connection:
            for number in numbers:
                connection.request("POST", "/v1/tasks", json.dumps({"handler": "echo_once", "input": number}), headers)
                if (reply := connection.getresponse()).status != 201:
                    raise click.ClickException(f"a submit gave {reply.status}")
                reply.read()

    client = start(deployment)
    headers = {"Authorization": f"Bearer {deployment.node.token}"}
    return one_by_one(client, count, post)


@case("`Client`, a call for each task, 32 threads", "tasks/s", 1000, 10_000)
def sync_client(deployment: Deployment, count: int) -> float:
    client = start(deployment)
    return one_by_one(client, count, lambda numbers: [client.submit(echo, number) for number in numbers])


@case("`AsyncClient`, submit and then await the result, 32 coroutines", "tasks/s", 1000, 10_000)
def async_client(deployment: Deployment, count: int) -> float:
    start(deployment)
    client = AsyncClient(credentials_file=deployment.node.credentials_file)
    return awaited(client, count, partial(client.submit, echo))


@case("`handler.submit`, a call for each task, 32 threads", "tasks/s", 1000, 10_000)
def handler_submit(deployment: Deployment, count: int) -> float:
    client = start(deployment)
    configure(credentials_file=deployment.node.credentials_file)
    deployment.enter_context(default_client())
    return one_by_one(client, count, lambda numbers: [echo.submit(number) for number in numbers])


@case("`handler.submit_async` and then await the result, 32 coroutines", "tasks/s", 1000, 10_000)
def handler_submit_async(deployment: Deployment, count: int) -> float:
    start(deployment)
    configure(credentials_file=deployment.node.credentials_file)
    return awaited(default_async_client(), count, echo.submit_async)


@case("Batches, `async def` handler", "tasks/s", 4000, 40_000)
def batches(deployment: Deployment, count: int, handler: str = "echo") -> float:
    return throughput(start(deployment), [task(number, handler) for number in range(count)])


@case("Batches, `def` handler", "tasks/s", 4000, 40_000)
def blocking_handlers(deployment: Deployment, count: int) -> float:
    return batches(deployment, count, "echo_blocking")


@case("Batches over TLS", "tasks/s", 4000, 40_000)
def tls(deployment: Deployment, count: int) -> float:
    deployment.serve(deployment.new_database(), tls=deployment.new_tls())
    return batches(deployment, count)


@case("Batches on SQLite", "tasks/s", 4000, 40_000)
def sqlite(deployment: Deployment, count: int) -> float:
    deployment.dev()
    return batches(deployment, count)


@case("Batches, the database 2 ms away", "tasks/s", 4000, 40_000)
def distant_database(deployment: Deployment, count: int) -> float:
    proxy = deployment.proxy(database := deployment.new_database())
    proxy.delay = 0.001
    deployment.dev(proxy.route(database))
    return batches(deployment, count)


@case("Batches through a node that forwards", "tasks/s", 4000, 40_000)
def forwarding(deployment: Deployment, count: int) -> float:
    owner = deployment.serve(database := deployment.new_database())
    client = start(deployment)
    submitter = deployment.new_client(deployment.serve(database, beside=owner).url, timeout=60)
    return throughput(client, [task(number) for number in range(count)], submitter)


@case("Input and result of this many bytes", "tasks/s", 100, 1000, 10_000, 100_000, 1_000_000)
def payloads(deployment: Deployment, size: int) -> float:
    count = min(20_000, 40_000_000 // size)
    return throughput(start(deployment), [task(number, text=os.urandom(size // 2).hex()) for number in range(count)])


@case("Batches, with this many open consoles that each come with a metrics scraper", "tasks/s", 0, 1)
def watched(deployment: Deployment, count: int) -> float:
    tasks, client = [task(number) for number in range(WATCHED_TASKS)], start(deployment)
    with open_consoles(deployment.api, count):
        return throughput(client, tasks)


@case("This many workers, with 1,000 slots in all", "tasks/s", 1, 50, 500)
def workers(deployment: Deployment, count: int) -> float:
    deployment.dev(deployment.new_database())
    processes = min(count, os.cpu_count() or 1)  # One Python process could use only one core.
    for first in range(processes):
        deployment.start_embedded_workers(APP, len(range(first, count, processes)), CAPACITY // count)
    return throughput(deployment.client, [task(number) for number in range(20_000)])


@case("Batches, `orbit serve` with this many `--processes`, through the shared port", "tasks/s", 1, 2)
def processes(deployment: Deployment, count: int) -> float:
    deployment.serve(deployment.new_database(), "--processes", count)
    return batches(deployment, 20_000)


@case("Spread over this many queues", "tasks/s", 100, 1000)
def queues(deployment: Deployment, count: int) -> float:
    names = [f"queue-{number}" for number in range(count)]
    deployment.dev(deployment.new_database())
    for name in names:
        deployment.client.update_queue(name)
    deployment.start_embedded_workers(APP, 1, CAPACITY, names)
    return throughput(deployment.client, [task(number, queue_id=names[number % count]) for number in range(20_000)])


@case("Admission alone, spread over this many namespaces", "tasks/s", 3, 30)
def namespaces(deployment: Deployment, count: int) -> float:
    node = Node.serve(deployment.folder("node"), database := deployment.new_database())
    files = [node.folder / f"{number}.json" for number in range(count)]
    for file in files:
        admin("bootstrap", "--database", database, "--namespace", file.stem, "--url", node.url, "--output", file)
    deployment.start(node)
    clients = [deployment.enter_context(Client(credentials_file=file)) for file in files]
    tasks = [task(number) for number in range(50_000 // count)]
    with ThreadPoolExecutor(CALLERS) as pool:
        return 50_000 / seconds(lambda: list(pool.map(partial(submit, tasks=tasks), clients)))


@case("Signals that each end a workflow, 32 threads", "signals/s", 500, 5000)
def signals(deployment: Deployment, count: int) -> float:
    client = start(deployment)
    client.publish({"name": "wait", "steps": {"go": {"kind": "SIGNAL", "signal": "go"}}})
    handles = client.start_many("wait", range(count))
    with ThreadPoolExecutor(CALLERS) as pool:
        return count / seconds(lambda: list(pool.map(lambda handle: handle.signal("go"), handles)))


def polling(rounds: int) -> dict[str, Any]:
    step = {"kind": "POLL", "handler": "pending", "interval_ms": 1, "max_rounds": rounds, "tolerate": ["TIMED_OUT"]}
    return {"name": "poll", "steps": {"poll": step}}


@case("This many workflows, each polling ten times", "rounds/s", 500, 5000)
def polls(deployment: Deployment, count: int) -> float:
    client = start(deployment)
    client.publish(polling(10))
    started = time.perf_counter()
    client.results(client.start_many("poll", range(count)), 600)
    wait_until_stored(client)
    return 10 * count / (time.perf_counter() - started)


@case("A page of 100 from a timeline of this many events", "ms", 300, 3000)
def timeline(deployment: Deployment, count: int) -> float:
    client = start(deployment)
    client.publish(polling(count))
    (handle := client.start("poll", None)).result(600)
    return 1000 * seconds(lambda: deployment.api.get(f"/v1/workflows/{handle.id}/events", limit=100), 21)


@case("A page of 100 from this many tasks", "ms", 4000, 40_000)
def lists(deployment: Deployment, count: int) -> float:
    batches(deployment, count)
    return 1000 * seconds(lambda: deployment.api.get("/v1/tasks", limit=100, handler="echo"), 21)


@case(
    "`orbit tasks submit` of a file of this many lines, from start-up until all are in their table",
    "ms",
    1,
    5000,
    50_000,
)
def command_line(deployment: Deployment, count: int) -> float:
    node = deployment.dev(deployment.new_database())
    lines = node.folder / "inputs.jsonl"
    lines.write_text("".join(f'{{"sequence": {number}}}\n' for number in range(count)))

    def submit_file() -> None:
        run("orbit", "tasks", "submit", "echo_once", "--file", lines, env=node.client_env).check_returncode()
        wait_until_stored(deployment.client)

    return 1000 * seconds(submit_file, 3)


@case("An idle node with this many workers", "% of a core", 10, 100)
def idle(deployment: Deployment, count: int) -> float:
    node = deployment.dev(deployment.new_database())
    deployment.start_embedded_workers(APP, count, capacity=1)
    return float(psutil.Process(node.pid).cpu_percent(interval=3))
