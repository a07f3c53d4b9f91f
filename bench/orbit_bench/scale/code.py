"""`orbit-code-load`: what a long history costs a code workflow, and the memory of many that sleep."""

import asyncio
import json
import time
from itertools import pairwise
from statistics import median

import click
import psutil

from orbit_bench.rig.deployment import Deployment
from orbit_bench.rig.memory import MemorySampler
from orbit_bench.rig.waiting import eventually
from orbit_bench.scale.timing import CAPACITY, seconds
from orbit_sdk import App, Run

APP = f"{__name__}:app"
WINDOW = 100
MEGABYTE = 1e6

app = App()


@app.task(safety="IDEMPOTENT")
async def clock(number: int) -> float:
    return time.monotonic()


@app.workflow
async def long(run: Run, steps: int) -> None:
    times = [await run.step(clock, number) for number in range(steps)]
    gaps = [1000 * (later - earlier) for earlier, later in pairwise(times)]
    run.set_state({"first_steps_ms": median(gaps[10:WINDOW]), "last_steps_ms": median(gaps[-WINDOW:])})
    await run.signal("resume")


@app.workflow
async def sleeper(run: Run) -> None:
    await asyncio.sleep(86_400)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
def main() -> None:
    """Measures code workflows on a private node and MySQL."""


@main.command()
@click.option("--steps", type=click.IntRange(2 * WINDOW), default=10_000, show_default=True)
def history(steps: int) -> None:
    """The time of an early step and of a late one, and how long a new worker takes to replay them all and go on."""
    with Deployment() as deployment:
        deployment.dev(deployment.new_database())
        first, client = deployment.start_worker(APP, CAPACITY), deployment.client
        handle = client.start(long, steps)
        figures = eventually(handle.state, 600)
        first.child.terminate()
        first.wait()
        deployment.start_worker(APP, CAPACITY)
        client.submit(clock, 0).result()
        figures["resume_s"] = seconds(lambda: (handle.signal("resume"), handle.result()))
    click.echo(json.dumps({name: round(value, 2) for name, value in figures.items()}))


@main.command()
@click.option("--instances", type=click.IntRange(1), default=100_000, show_default=True)
def sleepers(instances: int) -> None:
    """The peak memory of the node, and that of the worker before and after."""
    with Deployment() as deployment:
        node = psutil.Process(deployment.dev(deployment.new_database()).child.pid)
        supervisor, client = deployment.start_worker(APP, CAPACITY), deployment.client
        client.submit(clock, 0).result()
        [worker] = psutil.Process(supervisor.child.pid).children()
        before = worker.memory_info().rss
        with MemorySampler(lambda: node.memory_info().rss) as memory:
            began = time.perf_counter()
            for first in range(0, instances, 1000):
                client.start_many(sleeper, [None] * min(1000, instances - first))
            eventually(lambda: not (counts := client.get_queue("default").counts).ready + counts.running, 600)
            figures = {"seconds": time.perf_counter() - began, "node_peak_mb": memory.peak() / MEGABYTE}
        figures |= {"worker_before_mb": before / MEGABYTE, "worker_after_mb": worker.memory_info().rss / MEGABYTE}
    click.echo(json.dumps({name: round(value, 1) for name, value in figures.items()}))
