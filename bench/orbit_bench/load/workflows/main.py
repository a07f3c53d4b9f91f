"""The modes. Each runs one shape of workflow, checks what happened, and returns its figures."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from statistics import median

import click
import msgspec

from orbit_bench.load.distribution import distribution
from orbit_bench.load.flags import CONTEXT_SETTINGS, Milliseconds, flag
from orbit_bench.load.workflows.run import Figures, Run, mode, ref
from orbit_bench.rig.memory import MemorySampler

SAMPLE_SECONDS = 0.1
SAMPLED_INSTANCES = 100
LOOP_WINDOW = 50
MILLISECOND = timedelta(milliseconds=1)
DELAY = Milliseconds("1ms", "30m")
INSTANCES = click.IntRange(1, 1_000_000)


class GraphFile(msgspec.Struct):
    tasks: dict[str, list[str]]


@mode
@flag("instances", INSTANCES, 1000, "Instances, started together.")
@flag("steps", click.IntRange(1, 10_000), 3, "Tasks in each.")
def chain(run: Run, instances: int, steps: int) -> Figures:
    """Tasks, one after another."""
    return _run_graph(run, {str(step): [str(step - 1)] if step else [] for step in range(steps)}, instances)


@mode
@flag("file", click.Path(exists=True, dir_okay=False), None, 'JSON like {"tasks": {NAME: [PARENTS]}}.', required=True)
@flag("instances", INSTANCES, 1, "Instances, started together.")
def graph(run: Run, file: str, instances: int) -> Figures:
    """A graph of tasks from a file."""
    try:
        parents = msgspec.json.decode(Path(file).read_bytes(), type=GraphFile).tasks
    except msgspec.DecodeError as error:
        raise click.UsageError(f'-file must be JSON like {{"tasks": {{NAME: [PARENTS]}}}}: {error}') from None
    return _run_graph(run, parents, instances)


@mode
@flag("instances", INSTANCES, 100_000, "Instances. They end by themselves after -run-timeout.")
@flag("settle", Milliseconds("0ms", "10m"), "15s", "How long to watch the node after the last start.")
def sleepers(run: Run, instances: int, settle_ms: int) -> Figures:
    """The node's memory with many sleeping instances."""
    run.publish({"sleep": {"kind": "TIMER", "duration_ms": round(run.remaining * 1000)}})
    with _sampling_memory(run) as memory:
        began = time.perf_counter()
        handles = run.start([None] * instances)
        seconds = time.perf_counter() - began
        time.sleep(settle_ms / 1000)
    sample = handles[:: max(1, instances // SAMPLED_INSTANCES)]
    run.require("NOT_ASLEEP", ([step.state for step in handle.steps()] == ["ACTIVE"] for handle in sample))
    return {"starts_per_second": round(instances / seconds, 1), "sampled": len(sample), **memory}


@mode
@flag("instances", INSTANCES, 10_000, "Instances, each with one timer.")
@flag("delay", DELAY, "20s", "Until they are due. An instance leaves memory after 10 idle seconds.")
def timers(run: Run, instances: int, delay_ms: int) -> Figures:
    """The lateness of timers that are due together."""
    due = run.publish({"wake": {"kind": "TIMER", "until": ref("input")}}).created_at + delay_ms * MILLISECOND
    run.client.results(run.start([due] * instances), run.remaining)
    all_seen = datetime.now(UTC)
    views = list(run.client.list_workflows(definition=run.name))
    lateness = [(view.completed_at - due) / MILLISECOND for view in views if view.completed_at]
    run.require("MISSING_INSTANCE", [len(lateness) == instances])
    run.require("STARTED_AFTER_DUE", (view.created_at < due for view in views))
    run.require("EARLY", (late >= 0 for late in lateness))
    return {
        "early": run.errors["EARLY"],
        "lateness": distribution(lateness),
        "all_seen_after_ms": round((all_seen - due) / MILLISECOND, 3),
    }


@mode
@flag("items", INSTANCES, 10_000, "Items in the map, and then tasks in the plain batch.")
def fan_out(run: Run, items: int) -> Figures:
    """A map over a paged source, beside a plain batch of as many tasks."""
    client, source = run.client, {**run.job("page"), "input": ref("input")}
    run.publish(
        {"map": {"kind": "MAP", **run.job(), "source": source, "concurrency": 2 * run.capacity}},
        ref("steps", "map"),
    )
    run.worker.connect()
    with _sampling_memory(run) as memory:
        began = time.perf_counter()
        [counts] = client.results(run.start([items]), run.remaining)
        seconds = time.perf_counter() - began
    run.require("RESULT_MISMATCH", [counts == {"total": items, "succeeded": items, "failed": 0}])
    _require_once_each(run, [call.input for call in run.worker.calls()], items)

    began = time.perf_counter()
    client.results(client.submit_many(f"{run.name}.step", range(items), safety=run.safety), run.remaining)
    plain_seconds = time.perf_counter() - began
    return {
        "seconds": round(seconds, 3),
        "microseconds_per_item": round(seconds / items * 1e6, 1),
        "items_per_second": round(items / seconds, 1),
        "batch_tasks_per_second": round(items / plain_seconds, 1),
        "share_of_batch": round(plain_seconds / seconds, 3),
        **memory,
    }


@mode
@flag("iterations", click.IntRange(20, 1_000_000), 1000, "Steps of the loop.")
@flag("body", click.Choice(["task", "child"]), "task", "What each step runs.")
def loop(run: Run, iterations: int, body: str) -> Figures:
    """The cost of a loop's last steps against its early ones."""
    work = run.job()
    if body == "child":
        child = run.publish({"step": {"kind": "TASK", **work, "input": ref("input")}}, ref("steps", "step"), ".child")
        work = {"definition": child.name}
    ending = {"until": {"$ge": [ref("state"), iterations]}, "max_iterations": iterations}
    run.publish({"loop": {"kind": "LOOP", **work, "state": 0, **ending}}, ref("steps", "loop"))
    run.worker.connect()
    run.require("RESULT_MISMATCH", [run.client.results(run.start([None]), run.remaining) == [iterations]])
    calls = run.worker.calls()
    _require_once_each(run, [call.input for call in calls], iterations)
    gaps_ms = [(later.at - earlier.at) * 1000 for earlier, later in pairwise(calls)]
    early, late = median(gaps_ms[9 : 9 + LOOP_WINDOW]), median(gaps_ms[-LOOP_WINDOW:])
    return {"step_10_ms": round(early, 3), "last_step_ms": round(late, 3), "last_over_step_10": round(late / early, 3)}


@click.group(context_settings=CONTEXT_SETTINGS, commands=[chain, graph, sleepers, timers, fan_out, loop])
def main() -> None:
    """Run one shape of workflow, check what happened, and print one line of JSON.

    The exit status is 0 only if the run is complete.
    """


def _run_graph(run: Run, parents: Mapping[str, Sequence[str]], instances: int) -> Figures:
    numbers = {name: number for number, name in enumerate(parents)}
    run.publish(
        {name: {"kind": "TASK", **run.job(), "input": numbers[name], "after": parents[name]} for name in parents}
    )
    run.worker.connect()
    began = time.perf_counter()
    handles = run.start([None] * instances)
    run.client.results(handles, run.remaining)
    seconds = time.perf_counter() - began
    called: defaultdict[str | None, list[int]] = defaultdict(list)
    for call in run.worker.calls():
        called[call.workflow_id].append(call.input)
    edges = [(numbers[parent], numbers[name]) for name in parents for parent in parents[name]]
    for order in (called[handle.id] for handle in handles):
        _require_once_each(run, order, len(parents))
        place = {number: position for position, number in enumerate(order)}
        run.require("OUT_OF_ORDER", (place.get(before, -1) < place.get(after, len(order)) for before, after in edges))
    return {
        "steps": len(parents),
        "edges": len(edges),
        "handler_calls": sum(map(len, called.values())),
        "seconds": round(seconds, 3),
        "workflows_per_second": round(instances / seconds, 1),
        "steps_per_second": round(instances * len(parents) / seconds, 1),
    }


def _require_once_each(run: Run, inputs: Sequence[int], expected: int) -> None:
    counts = Counter(inputs)
    run.require("MISSING_INVOCATION", (number in counts for number in range(expected)))
    run.require("DUPLICATE_INVOCATION", (count == 1 for count in counts.values()))


@contextmanager
def _sampling_memory(run: Run) -> Iterator[Figures]:
    """The figures are filled in when the block ends, if the run has -node-pid."""
    figures: Figures = dict.fromkeys(("node_mb_before", "node_mb_peak", "node_mb_after"))
    if run.node_pid is None:
        yield figures
        return
    before = run.node_mb()
    with MemorySampler(run.node_mb, SAMPLE_SECONDS) as memory:
        yield figures
    figures.update(node_mb_before=before, node_mb_peak=max(before, memory.peak()), node_mb_after=run.node_mb())
