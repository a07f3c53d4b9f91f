"""The promises about workflows, checked on every committed change."""

import json

from msgspec.structs import replace

from orbit.actors.runtime.scheduler import MILLISECOND
from orbit.domain.workflows.interpreter import DEADLINE_EXCEEDED
from orbit.store import tables
from tests.simulation.task_checks import job_started, on_time


def instance(witness, before, after):
    require, recovered = witness.require, witness.recovered(after)
    if before is None:
        if after.origin.kind == "workflow":
            job_started(witness, after.id, after.origin)
        elif after.idempotency_key is not None:
            witness.keyed(("workflow", after.idempotency_key), after.id)
    else:
        require(before.deadline == after.deadline, "nothing resets a timer or a deadline", before, after)
        require(before.revision <= after.revision, "an outcome is never overwritten", before, after)
        if before.completed_at is not None:
            same = (before.state, before.output, before.completed_at) == (after.state, after.output, after.completed_at)
            reopens = before.state == "FAILED" or (before.state == "CANCELLED" and before.origin.kind == "workflow")
            require(same or (reopens and recovered), "an outcome is never overwritten", before, after)
    if after.completed_at is not None and (before is None or before.completed_at is None):
        witness.finished_at.setdefault(after.id, witness.world.now())
        witness.world.counts[f"workflow {after.state}"] += 1
        _finished(witness, after)


def activation(witness, before, after):
    require, owner = witness.require, witness.instances[after.id[:32]]
    if owner.code is not None:
        return
    step = _steps(witness, owner)[after.name]
    if before is None:
        witness.world.counts["compensation" if after.undo else f"step {after.kind}"] += 1
        witness.once((owner.id, after.name, after.undo, after.number), after.id, "a step or item runs once")
        require(after.number == 1 or witness.recovered(owner), "a step or item runs once", after)
        require(not after.undo or owner.ending, "only an ending workflow compensates", after, owner)
    else:
        unchanged = (
            before.state == "ACTIVE"
            or replace(before, restart=after.restart, child_recovered=after.child_recovered) == after
        )
        require(unchanged, "an outcome is never overwritten", before, after)
        fixed = before.deadline == after.deadline and (after.kind != "TIMER" or before.wake_at == after.wake_at)
        require(fixed, "nothing resets a timer or a deadline", before, after)
    if after.kind == "TIMER" and after.number == 1 and after.wake_at is not None:
        due = after.started_at + step["duration_ms"] * MILLISECOND
        require(after.wake_at == due, "nothing resets a timer or a deadline", after)
        require(after.state != "SUCCEEDED" or on_time(witness, after.ended_at, due), "nothing is early", after)
    if after.state == "TIMED_OUT" and after.error.code == "TIMED_OUT":
        require(on_time(witness, after.ended_at, after.deadline), "nothing is early", after)
    if not after.undo and after.number == 1:
        most = step.get("max_rounds") or step.get("max_iterations")
        require(most is None or after.rounds <= most, "no limit is exceeded", after)
    if after.kind == "MAP":
        items = _parts(witness, tables.ITEMS, owner.id + after.map_progress.id) if after.map_progress else []
        require(sum(item.state == "ACTIVE" for item in items) <= step["concurrency"], "no limit is exceeded", items)
        if after.state == "SUCCEEDED" and after.number == 1 and not after.undo and "items" in step:
            outputs = [json.loads(item.output) for item in sorted(items, key=lambda item: item.index)]
            require(outputs == json.loads(after.output), "a map gives its results in order", after, items)
            require(len(outputs) == len(step["items"]), "a map gives its results in order", after, items)


def signal(witness, before, after):
    witness.world.counts[f"signal {after.state}"] += 1
    witness.once((after.id[:32], after.idempotency_key), after.id, "a key makes one signal")
    unchanged = before is None or before.is_open or before == after
    witness.require(unchanged, "an outcome is never overwritten", before, after)


def event_page(witness, before, after):
    kept = before is None or after.events[: len(before.events)] == before.events
    witness.require(kept, "the timeline is never rewritten", before, after)


def _finished(witness, instance):
    require, activations = witness.require, _parts(witness, tables.ACTIVATIONS, instance.id)
    require(all(step.state != "ACTIVE" for step in activations), "a workflow settles before it ends", activations)
    signals = _parts(witness, tables.SIGNALS, instance.id)
    require(all(each.state != "PENDING" for each in signals), "a workflow settles before it ends", signals)
    if instance.error == DEADLINE_EXCEEDED:
        require(on_time(witness, instance.completed_at, instance.deadline), "nothing is early", instance)
    if instance.code is not None:
        return
    steps = _steps(witness, instance)
    latest = {(step.name, step.undo): step for step in sorted(activations, key=lambda step: step.id)}
    if instance.state == "SUCCEEDED":
        require({name for name, _ in latest} == set(steps), "a workflow settles before it ends", instance, activations)
        return
    owed = [step for step in latest.values() if "compensate" in steps[step.name] and not step.undo]
    owed = sorted((step for step in owed if step.state == "SUCCEEDED" or step.uncertain), key=lambda step: step.id)
    undos = [latest.get((step.name, True)) for step in owed]
    done = all(undo is not None and undo.state == "SUCCEEDED" for undo in undos)
    require(done, "every effect is compensated", instance, owed, undos)
    require(not done or undos == sorted(undos, key=lambda undo: undo.id, reverse=True), "newest is undone first", undos)


def _parts(witness, table, prefix):
    return [part for key, part in witness.committed[table].items() if key.startswith(prefix)]


def _steps(witness, instance):
    return witness.definitions[instance.definition]["steps"]


CHECKS = [
    (tables.INSTANCES, instance),
    (tables.ACTIVATIONS, activation),
    (tables.SIGNALS, signal),
    (tables.EVENTS, event_page),
]
