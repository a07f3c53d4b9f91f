"""Each mode runs one shape of workflow, checks what happened, and gives its figures."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from statistics import median
from threading import Event

from orbit_bench.measuring.distribution import distribution
from orbit_bench.workflow_load.trial import Trial, ref

Figures = dict[str, object]

SAMPLE_SECONDS = 0.1
SAMPLED_INSTANCES = 100
LOOP_WINDOW = 50
MILLISECOND = timedelta(milliseconds=1)


def graph(trial: Trial, parents: Mapping[str, Sequence[str]], instances: int) -> Figures:
    numbers = {name: number for number, name in enumerate(parents)}
    trial.publish(
        {name: {"kind": "TASK", **trial.job(), "input": numbers[name], "after": parents[name]} for name in parents}
    )
    trial.crew.connect()
    began = time.perf_counter()
    handles = trial.start([None] * instances)
    trial.client.results(handles, trial.remaining)
    seconds = time.perf_counter() - began
    called: defaultdict[str | None, list[int]] = defaultdict(list)
    for call in trial.crew.calls():
        called[call.workflow_id].append(call.input)
    edges = [(numbers[parent], numbers[name]) for name in parents for parent in parents[name]]
    for order in (called[handle.id] for handle in handles):
        _require_once_each(trial, order, len(parents))
        place = {number: position for position, number in enumerate(order)}
        trial.require("OUT_OF_ORDER", (place.get(before, -1) < place.get(after, len(order)) for before, after in edges))
    return {
        "steps": len(parents),
        "edges": len(edges),
        "handler_calls": sum(map(len, called.values())),
        "seconds": round(seconds, 3),
        "workflows_per_second": round(instances / seconds, 1),
        "steps_per_second": round(instances * len(parents) / seconds, 1),
    }


def sleepers(trial: Trial, instances: int, settle_ms: int) -> Figures:
    trial.publish({"sleep": {"kind": "TIMER", "duration_ms": round(trial.remaining * 1000)}})
    with _watching_memory(trial) as memory:
        began = time.perf_counter()
        handles = trial.start([None] * instances)
        seconds = time.perf_counter() - began
        time.sleep(settle_ms / 1000)
    sample = handles[:: max(1, instances // SAMPLED_INSTANCES)]
    trial.require("NOT_ASLEEP", ([step.state for step in handle.steps()] == ["ACTIVE"] for handle in sample))
    return {"starts_per_second": round(instances / seconds, 1), "sampled": len(sample), **memory}


def timers(trial: Trial, instances: int, delay_ms: int) -> Figures:
    due = trial.publish({"wake": {"kind": "TIMER", "until": ref("input")}}).created_at + delay_ms * MILLISECOND
    trial.client.results(trial.start([due] * instances), trial.remaining)
    all_seen = datetime.now(UTC)
    views = list(trial.client.list_workflows(definition=trial.name))
    lateness = [(view.completed_at - due) / MILLISECOND for view in views if view.completed_at]
    trial.require("MISSING_INSTANCE", [len(lateness) == instances])
    trial.require("STARTED_AFTER_DUE", (view.created_at < due for view in views))
    trial.require("EARLY", (late >= 0 for late in lateness))
    return {
        "early": trial.errors["EARLY"],
        "lateness": distribution(lateness),
        "all_seen_after_ms": round((all_seen - due) / MILLISECOND, 3),
    }


def fan_out(trial: Trial, items: int) -> Figures:
    client, source = trial.client, {**trial.job("page"), "input": ref("input")}
    trial.publish(
        {"map": {"kind": "MAP", **trial.job(), "source": source, "concurrency": 2 * trial.capacity}},
        ref("steps", "map"),
    )
    trial.crew.connect()
    with _watching_memory(trial) as memory:
        began = time.perf_counter()
        [counts] = client.results(trial.start([items]), trial.remaining)
        seconds = time.perf_counter() - began
    trial.require("RESULT_MISMATCH", [counts == {"total": items, "succeeded": items, "failed": 0}])
    _require_once_each(trial, [call.input for call in trial.crew.calls()], items)

    began = time.perf_counter()
    client.results(client.submit_many(f"{trial.name}.step", range(items), safety=trial.safety), trial.remaining)
    plain_seconds = time.perf_counter() - began
    return {
        "seconds": round(seconds, 3),
        "microseconds_per_item": round(seconds / items * 1e6, 1),
        "items_per_second": round(items / seconds, 1),
        "batch_tasks_per_second": round(items / plain_seconds, 1),
        "share_of_batch": round(plain_seconds / seconds, 3),
        **memory,
    }


def loop(trial: Trial, iterations: int, body: str) -> Figures:
    work = trial.job()
    if body == "child":
        child = trial.publish({"step": {"kind": "TASK", **work, "input": ref("input")}}, ref("steps", "step"), ".child")
        work = {"definition": child.name}
    ending = {"until": {"$ge": [ref("state"), iterations]}, "max_iterations": iterations}
    trial.publish({"loop": {"kind": "LOOP", **work, "state": 0, **ending}}, ref("steps", "loop"))
    trial.crew.connect()
    trial.require("RESULT_MISMATCH", [trial.client.results(trial.start([None]), trial.remaining) == [iterations]])
    calls = trial.crew.calls()
    _require_once_each(trial, [call.input for call in calls], iterations)
    gaps_ms = [(later.at - earlier.at) * 1000 for earlier, later in pairwise(calls)]
    early, late = median(gaps_ms[9 : 9 + LOOP_WINDOW]), median(gaps_ms[-LOOP_WINDOW:])
    return {"step_10_ms": round(early, 3), "last_step_ms": round(late, 3), "last_over_step_10": round(late / early, 3)}


def _require_once_each(trial: Trial, inputs: Sequence[int], expected: int) -> None:
    counts = Counter(inputs)
    trial.require("MISSING_INVOCATION", (number in counts for number in range(expected)))
    trial.require("DUPLICATE_INVOCATION", (count == 1 for count in counts.values()))


@contextmanager
def _watching_memory(trial: Trial) -> Iterator[Figures]:
    """The figures are filled in when the block ends."""
    over = Event()

    def peak() -> float | None:
        most = trial.node_mb()
        while most is not None and not over.wait(SAMPLE_SECONDS):
            most = max(most, trial.node_mb() or 0)
        return most

    figures: Figures = {"node_mb_before": trial.node_mb()}
    with ThreadPoolExecutor(1) as watcher:
        watched = watcher.submit(peak)
        try:
            yield figures
        finally:
            over.set()
    figures.update(node_mb_peak=watched.result(), node_mb_after=trial.node_mb())
