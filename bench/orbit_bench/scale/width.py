"""`orbit-width`: every interface that users call, at a usual size and at ten times that."""

import asyncio
import json
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from typing import Any

import click
import psutil

from orbit_bench.rig.node import Node, admin, run, throwaway_tls
from orbit_bench.rig.proxy import Proxy
from orbit_bench.rig.waiting import eventually
from orbit_bench.scale.handlers import echo
from orbit_bench.scale.stand import Site, Stand, seconds, task
from orbit_bench.scale.watching import watching
from orbit_sdk import AsyncClient, Client

CALLERS = 32
WATCHED_TASKS = 300_000  # Enough to outlast several rounds of lists and scrapes

# What was measured, with `{n}` for the size; the unit; the sizes; and how to measure one.
Measure = Callable[[Site, int], float]
CASES: dict[str, tuple[str, str, tuple[int, ...], Measure]] = {}


def case(title: str, unit: str, *sizes: int) -> Callable[[Measure], Measure]:
    def register(measure: Measure) -> Measure:
        CASES[measure.__name__] = (title, unit, sizes, measure)
        return measure

    return register


@contextmanager
def working(site: Site, node: Node | None = None) -> Iterator[Stand]:
    with Stand(node or Node.dev(site.new_folder(), site.database())) as stand, stand.worker():
        yield stand


def one_by_one(stand: Stand, count: int, submit_share: Callable[[range], object]) -> float:
    """Tasks a second, from CALLERS threads."""
    started = time.perf_counter()
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(submit_share, (range(first, count, CALLERS) for first in range(CALLERS))))
    eventually(lambda: stand.succeeded() >= count)
    return count / (time.perf_counter() - started)


def in_batches(site: Site, count: int, node: Node | None = None, **options: Any) -> float:
    with working(site, node) as stand:
        return stand.throughput([task(number, **options) for number in range(count)])


@case("Plain HTTP, a request for each task, 32 connections", "tasks/s", 2000, 20_000)
def http(site: Site, count: int) -> float:
    def post(numbers: range) -> None:
        with closing(HTTPConnection("127.0.0.1", stand.node.port)) as connection:
            for number in numbers:
                connection.request("POST", "/v1/tasks", json.dumps({"handler": "echo_once", "input": number}), headers)
                if (reply := connection.getresponse()).status != 201:
                    raise click.ClickException(f"a submit gave {reply.status}")
                reply.read()

    with working(site) as stand:
        headers = {"Authorization": f"Bearer {stand.node.token}"}
        return one_by_one(stand, count, post)


@case("`Client`, a call for each task, 32 threads", "tasks/s", 2000, 20_000)
def sync_client(site: Site, count: int) -> float:
    with working(site) as stand:
        return one_by_one(stand, count, lambda numbers: [stand.client.submit(echo, number) for number in numbers])


@case("`AsyncClient`, submit and then await the result, 32 coroutines", "tasks/s", 2000, 20_000)
def async_client(site: Site, count: int) -> float:
    async def call(client: AsyncClient, numbers: range) -> None:
        for number in numbers:
            await (await client.submit(echo, number)).result(timeout=60)

    async def call_all() -> None:
        async with AsyncClient(credentials_file=stand.node.credentials_file) as client:
            await asyncio.gather(*(call(client, range(first, count, CALLERS)) for first in range(CALLERS)))

    with working(site) as stand:
        return count / seconds(lambda: asyncio.run(call_all()))


@case("Batches, `async def` handler", "tasks/s", 10_000, 100_000)
def batches(site: Site, count: int) -> float:
    return in_batches(site, count)


@case("Batches, `def` handler", "tasks/s", 10_000, 100_000)
def blocking_handlers(site: Site, count: int) -> float:
    return in_batches(site, count, handler="echo_blocking")


@case("Batches over TLS", "tasks/s", 10_000, 100_000)
def tls(site: Site, count: int) -> float:
    files = throwaway_tls(site.new_folder())
    os.environ["ORBIT_CA_FILE"] = str(files.ca_file)
    try:
        return in_batches(site, count, Node.serve(site.new_folder(), site.database(), tls=files))
    finally:
        del os.environ["ORBIT_CA_FILE"]


@case("Batches on SQLite", "tasks/s", 10_000, 100_000)
def sqlite(site: Site, count: int) -> float:
    return in_batches(site, count, Node.dev(site.new_folder()))


@case("Batches, the database 2 ms away", "tasks/s", 10_000, 100_000)
def distant_database(site: Site, count: int) -> float:
    with Proxy.to(database := site.database()) as proxy:
        proxy.delay = 0.001
        return in_batches(site, count, Node.dev(site.new_folder(), proxy.route(database)))


@case("Batches through a node that forwards", "tasks/s", 10_000, 100_000)
def forwarding(site: Site, count: int) -> float:
    with (
        working(site, Node.serve(site.new_folder(), database := site.database())) as stand,
        Node.serve(site.new_folder(), database, beside=stand.node) as other,
        stand.connect(other.url) as client,
    ):
        return stand.throughput([task(number) for number in range(count)], client)


@case("Input and result of this many bytes", "tasks/s", 100, 1000, 10_000, 100_000, 1_000_000)
def payloads(site: Site, size: int) -> float:
    with working(site) as stand:
        count = min(30_000, 100_000_000 // size)
        return stand.throughput([task(number, text=os.urandom(size // 2).hex()) for number in range(count)])


@case("Batches, with this many open consoles that each come with a metrics scraper", "tasks/s", 0, 1)
def watched(site: Site, count: int) -> float:
    tasks = [task(number) for number in range(WATCHED_TASKS)]
    with working(site) as stand, watching(stand.node.api, count):
        return stand.throughput(tasks)


@case("This many workers, with 1,000 slots in all", "tasks/s", 1, 50, 500)
def workers(site: Site, count: int) -> float:
    with Stand(Node.dev(site.new_folder(), site.database())) as stand, stand.workers(count, 1000 // count):
        return stand.throughput([task(number) for number in range(20_000)])


@case("Spread over this many queues", "tasks/s", 100, 1000)
def queues(site: Site, count: int) -> float:
    names = [f"queue-{number}" for number in range(count)]
    with Stand(Node.dev(site.new_folder(), site.database())) as stand:
        for name in names:
            stand.client.update_queue(name)
        with stand.workers(1, 1000, names):
            return stand.throughput([task(number, queue_id=names[number % count]) for number in range(30_000)])


@case("Admission alone, spread over this many namespaces", "tasks/s", 10, 100)
def namespaces(site: Site, count: int) -> float:
    folder, database = site.new_folder(), site.database()
    node = Node.serve(folder, database)
    files = [folder / f"{number}.json" for number in range(count)]
    for file in files:
        admin("bootstrap", "--database", database, "--namespace", file.stem, "--url", node.url, "--output", file)
    with Stand(node) as stand, ThreadPoolExecutor(CALLERS) as pool:
        clients = [stand.enter_context(Client(credentials_file=file)) for file in files]
        tasks = [task(number) for number in range(50_000 // count)]
        return 50_000 / seconds(lambda: list(pool.map(partial(stand.submit, tasks), clients)))


@case("Signals that each end a workflow, 32 threads", "signals/s", 1000, 10_000)
def signals(site: Site, count: int) -> float:
    with working(site) as stand, ThreadPoolExecutor(CALLERS) as pool:
        stand.client.publish({"name": "wait", "steps": {"go": {"kind": "SIGNAL", "signal": "go"}}})
        handles = stand.client.start_many("wait", range(count))
        return count / seconds(lambda: list(pool.map(lambda handle: handle.signal("go"), handles)))


def polling(rounds: int) -> dict[str, Any]:
    step = {"kind": "POLL", "handler": "pending", "interval_ms": 1, "max_rounds": rounds, "tolerate": ["TIMED_OUT"]}
    return {"name": "poll", "steps": {"poll": step}}


@case("This many workflows, each polling ten times", "rounds/s", 500, 5000)
def polls(site: Site, count: int) -> float:
    with working(site) as stand:
        client = stand.client
        client.publish(polling(10))
        return 10 * count / seconds(lambda: client.results(client.start_many("poll", range(count)), 600))


@case("A page of 100 from a timeline of this many events", "ms", 300, 3000)
def timeline(site: Site, count: int) -> float:
    with working(site) as stand:
        stand.client.publish(polling(count))
        (handle := stand.client.start("poll", None)).result(600)
        return 1000 * seconds(lambda: stand.node.api.get(f"/v1/workflows/{handle.id}/events", limit=100), 21)


@case("A page of 100 from this many tasks", "ms", 10_000, 100_000)
def lists(site: Site, count: int) -> float:
    with working(site) as stand:
        stand.throughput([task(number) for number in range(count)])
        return 1000 * seconds(lambda: stand.node.api.get("/v1/tasks", limit=100, handler="echo"), 21)


@case("`orbit tasks submit` of a file of this many lines, start-up included", "ms", 1, 10_000, 100_000)
def command_line(site: Site, count: int) -> float:
    with Stand(Node.dev(site.new_folder(), site.database())) as stand:
        lines = stand.node.folder / "inputs.jsonl"
        lines.write_text("".join(f'{{"sequence": {number}}}\n' for number in range(count)))
        submit = partial(run, "orbit", "tasks", "submit", "echo_once", "--file", lines, env=stand.node.client_env)
        return 1000 * seconds(lambda: submit().check_returncode(), 3)


@case("An idle node with this many workers", "% of a core", 1, 10, 100)
def idle(site: Site, count: int) -> float:
    with Stand(Node.dev(site.new_folder(), site.database())) as stand, stand.workers(count, 1):
        return float(psutil.Process(stand.node.pid).cpu_percent(interval=10))


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)), metavar="[CASE]...")
@click.option("--smallest", is_flag=True, help="Run each case at its first size only.")
def main(cases: tuple[str, ...], smallest: bool) -> None:
    """Time each interface on a private MySQL, and print a Markdown table. By default, every case."""
    click.echo("| Path | Unit | Size: figure |\n|---|---|---|")
    for name in cases or CASES:
        title, unit, sizes, measure = CASES[name]
        with Site() as site:
            figures = [(size, measure(site, size)) for size in (sizes[:1] if smallest else sizes)]
        cells = "; ".join(f"{size:,}: **{figure:,.{0 if figure >= 100 else 1}f}**" for size, figure in figures)
        click.echo(f"| {title} | {unit} | {cells} |")
