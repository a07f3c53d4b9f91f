"""`orbit-width`: every interface that users call, at a usual size and at ten times that."""

import asyncio
import json
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from typing import Any, TypeVar

import click
import psutil

from orbit_bench.rig.deployment import Deployment
from orbit_bench.rig.node import Node, admin, run
from orbit_bench.rig.waiting import eventually
from orbit_bench.scale.consoles import open_consoles
from orbit_bench.scale.handlers import APP, echo
from orbit_bench.scale.timing import CAPACITY, seconds, submit, succeeded, task, throughput
from orbit_sdk import AsyncClient, Client

CALLERS = 32
WATCHED_TASKS = 300_000  # Enough to outlast several rounds of lists and scrapes

# Measures one size, on an empty deployment.
Measure = Callable[[Deployment, int], float]
M = TypeVar("M", bound=Measure)
# By name: the title, the unit, the sizes and the function.
CASES: dict[str, tuple[str, str, tuple[int, ...], Measure]] = {}


def case(title: str, unit: str, *sizes: int) -> Callable[[M], M]:
    def register(measure: M) -> M:
        CASES[measure.__name__] = (title, unit, sizes, measure)
        return measure

    return register


def start(deployment: Deployment) -> Client:
    """Starts a worker, and before it `orbit dev` on MySQL unless the case has started a node of its own."""
    if not deployment.nodes:
        deployment.dev(deployment.new_database())
    deployment.start_worker(APP, CAPACITY)
    return deployment.client


def one_by_one(client: Client, count: int, submit_share: Callable[[range], object]) -> float:
    """Tasks a second, from CALLERS threads."""
    started = time.perf_counter()
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(submit_share, (range(first, count, CALLERS) for first in range(CALLERS))))
    eventually(lambda: succeeded(client) >= count)
    return count / (time.perf_counter() - started)


@case("Plain HTTP, a request for each task, 32 connections", "tasks/s", 2000, 20_000)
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


@case("`Client`, a call for each task, 32 threads", "tasks/s", 2000, 20_000)
def sync_client(deployment: Deployment, count: int) -> float:
    client = start(deployment)
    return one_by_one(client, count, lambda numbers: [client.submit(echo, number) for number in numbers])


@case("`AsyncClient`, submit and then await the result, 32 coroutines", "tasks/s", 2000, 20_000)
def async_client(deployment: Deployment, count: int) -> float:
    async def call(client: AsyncClient, numbers: range) -> None:
        for number in numbers:
            await (await client.submit(echo, number)).result(timeout=60)

    async def call_all() -> None:
        async with AsyncClient(credentials_file=deployment.node.credentials_file) as client:
            await asyncio.gather(*(call(client, range(first, count, CALLERS)) for first in range(CALLERS)))

    start(deployment)
    return count / seconds(lambda: asyncio.run(call_all()))


@case("Batches, `async def` handler", "tasks/s", 10_000, 100_000)
def batches(deployment: Deployment, count: int, handler: str = "echo") -> float:
    return throughput(start(deployment), [task(number, handler) for number in range(count)])


@case("Batches, `def` handler", "tasks/s", 10_000, 100_000)
def blocking_handlers(deployment: Deployment, count: int) -> float:
    return batches(deployment, count, "echo_blocking")


@case("Batches over TLS", "tasks/s", 10_000, 100_000)
def tls(deployment: Deployment, count: int) -> float:
    deployment.serve(deployment.new_database(), tls=deployment.new_tls())
    return batches(deployment, count)


@case("Batches on SQLite", "tasks/s", 10_000, 100_000)
def sqlite(deployment: Deployment, count: int) -> float:
    deployment.dev()
    return batches(deployment, count)


@case("Batches, the database 2 ms away", "tasks/s", 10_000, 100_000)
def distant_database(deployment: Deployment, count: int) -> float:
    proxy = deployment.proxy(database := deployment.new_database())
    proxy.delay = 0.001
    deployment.dev(proxy.route(database))
    return batches(deployment, count)


@case("Batches through a node that forwards", "tasks/s", 10_000, 100_000)
def forwarding(deployment: Deployment, count: int) -> float:
    owner = deployment.serve(database := deployment.new_database())
    client = start(deployment)
    submitter = deployment.new_client(deployment.serve(database, beside=owner).url, timeout=60)
    return throughput(client, [task(number) for number in range(count)], submitter)


@case("Input and result of this many bytes", "tasks/s", 100, 1000, 10_000, 100_000, 1_000_000)
def payloads(deployment: Deployment, size: int) -> float:
    count = min(30_000, 100_000_000 // size)
    return throughput(start(deployment), [task(number, text=os.urandom(size // 2).hex()) for number in range(count)])


@case("Batches, with this many open consoles that each come with a metrics scraper", "tasks/s", 0, 1)
def watched(deployment: Deployment, count: int) -> float:
    tasks, client = [task(number) for number in range(WATCHED_TASKS)], start(deployment)
    with open_consoles(deployment.api, count):
        return throughput(client, tasks)


@case("This many workers, with 1,000 slots in all", "tasks/s", 1, 50, 500)
def workers(deployment: Deployment, count: int) -> float:
    deployment.dev(deployment.new_database())
    deployment.start_embedded_workers(APP, count, CAPACITY // count)
    return throughput(deployment.client, [task(number) for number in range(20_000)])


@case("Spread over this many queues", "tasks/s", 100, 1000)
def queues(deployment: Deployment, count: int) -> float:
    names = [f"queue-{number}" for number in range(count)]
    deployment.dev(deployment.new_database())
    for name in names:
        deployment.client.update_queue(name)
    deployment.start_embedded_workers(APP, 1, CAPACITY, names)
    return throughput(deployment.client, [task(number, queue_id=names[number % count]) for number in range(30_000)])


@case("Admission alone, spread over this many namespaces", "tasks/s", 10, 100)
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


@case("Signals that each end a workflow, 32 threads", "signals/s", 1000, 10_000)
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
    return 10 * count / seconds(lambda: client.results(client.start_many("poll", range(count)), 600))


@case("A page of 100 from a timeline of this many events", "ms", 300, 3000)
def timeline(deployment: Deployment, count: int) -> float:
    client = start(deployment)
    client.publish(polling(count))
    (handle := client.start("poll", None)).result(600)
    return 1000 * seconds(lambda: deployment.api.get(f"/v1/workflows/{handle.id}/events", limit=100), 21)


@case("A page of 100 from this many tasks", "ms", 10_000, 100_000)
def lists(deployment: Deployment, count: int) -> float:
    batches(deployment, count)
    return 1000 * seconds(lambda: deployment.api.get("/v1/tasks", limit=100, handler="echo"), 21)


@case("`orbit tasks submit` of a file of this many lines, start-up included", "ms", 1, 10_000, 100_000)
def command_line(deployment: Deployment, count: int) -> float:
    node = deployment.dev(deployment.new_database())
    lines = node.folder / "inputs.jsonl"
    lines.write_text("".join(f'{{"sequence": {number}}}\n' for number in range(count)))
    command = partial(run, "orbit", "tasks", "submit", "echo_once", "--file", lines, env=node.client_env)
    return 1000 * seconds(lambda: command().check_returncode(), 3)


@case("An idle node with this many workers", "% of a core", 1, 10, 100)
def idle(deployment: Deployment, count: int) -> float:
    node = deployment.dev(deployment.new_database())
    deployment.start_embedded_workers(APP, count, capacity=1)
    return float(psutil.Process(node.pid).cpu_percent(interval=10))


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)), metavar="[CASE]...")
@click.option("--smallest", is_flag=True, help="Run each case at its first size only.")
def main(cases: tuple[str, ...], smallest: bool) -> None:
    """Time each interface on a private MySQL, and print a Markdown table. By default, every case."""
    click.echo("| Path | Unit | Size: figure |\n|---|---|---|")
    for name in cases or CASES:
        title, unit, sizes, measure = CASES[name]
        figures = []
        with Deployment() as shared:
            for size in sizes[:1] if smallest else sizes:
                with Deployment(mysql_of=shared) as deployment:
                    figures.append((size, measure(deployment, size)))
        cells = "; ".join(f"{size:,}: **{figure:,.{0 if figure >= 100 else 1}f}**" for size, figure in figures)
        click.echo(f"| {title} | {unit} | {cells} |")
