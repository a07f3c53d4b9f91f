"""The promises about workflows that are code. What the code saw is in its published state: see `programs`."""

import json

from orbit.actors.runtime.scheduler import SECOND
from orbit.domain import arguments
from orbit.store import tables
from tests.simulation.programs import UNDONE
from tests.simulation.task_checks import CLOCK_ERROR

SAME_CALLS = "each replay makes the same calls"
READ_ONCE = "no signal is lost or read twice"


def made(witness, before, after):
    """A task or an instance has changed."""
    spec = getattr(after, "spec", after)
    if before is not None or getattr(spec, "handler", "work") not in ("work", "charge", "undo"):
        return
    given = json.loads(bytes(arguments.unpack(witness.input_of(after), spec.has_arguments)[0]))
    maker = witness.instances.get(spec.origin.id) if spec.origin.kind == "workflow" else None
    is_undo = getattr(spec, "handler", None) == "undo"
    if maker is not None and maker.code is not None:
        label = given["input"][0] if is_undo else given[0]
        witness.calls_of_code[maker.id].append((label, is_undo, after.id))
        witness.require(not is_undo or maker.ending, "only an ending workflow compensates", after, maker)
        _once(witness, label, "undo" if is_undo else "call", after.id)
        witness.require(witness.still_paused.get(maker.id) != maker.revision, "a pause holds", after, maker)
    elif maker is None and isinstance(given, list) and isinstance(given[0], str):  # By `run.start`
        _once(witness, given[0], "start", after.id)


def instance(witness, before, after):
    if after.code is None:
        return
    if (problem := after.code.problem) is not None:
        witness.require("times in a row" in problem.error.message, SAME_CALLS, problem.error.message, after)
    witness.still_paused[after.id] = after.revision if after.paused else None
    has_ended = after.completed_at is not None and (before is None or before.completed_at is None)
    if has_ended or (before is not None and before.code is not None and before.code.run != after.code.run):
        witness.world.counts[f"program {after.state if has_ended else 'restarted'}"] += 1
        jobs = [
            _job(witness, id) for label, _, id in witness.calls_of_code[after.id] if has_ended or _is_old(label, after)
        ]
        # An operator may recover a failed child by itself.
        in_flight = [job for job in jobs if job.completed_at is None and not witness.asked["recover", job.id]]
        witness.require(not in_flight, "a workflow settles before it ends", after, in_flight)
    if has_ended:
        _check_undos(witness, after)
    if after.id not in witness.changed.get(tables.STATES, ()):
        _check_reads(witness, after.id)


def state(witness, before, after):
    require, owner = witness.require, witness.instances[after.id]
    new, old = json.loads(after.value), json.loads(before.value) if before else None
    if old is None or old["restarts"] != new["restarts"]:
        old = {key: [] for key in new}
    kept = new["seen"][: len(old["seen"])] == old["seen"]
    require(kept or witness.recovered(owner), SAME_CALLS, old, new)
    witness.world.counts.update(f"code {what}" for what, _ in new["seen"][len(old["seen"]) :])
    _check_reads(witness, owner.id)
    pending = [each for each in _signals(witness, owner.id) if each.state == "PENDING"]
    for due in new["missed"][len(old["missed"]) :]:
        in_time = [each for each in pending if each.created_at < due * SECOND - CLOCK_ERROR]
        require(not in_time, "a signal that came in time wins", due, in_time)
    for label in new["sent"]:
        require(witness.signal_copies[label], READ_ONCE, label)
    for label, is_undo, id in witness.calls_of_code[owner.id]:
        if label in new["cut"][len(old["cut"]) :] and not is_undo:
            require(_may_be_left(witness, id), "a started effect is never abandoned", label, _job(witness, id))


def signal(witness, before, after):
    key = json.loads(after.payload)[0]
    copies = witness.signal_copies[key]
    copies[after.id] = after
    is_sent_again = "/" in key and witness.recovered(witness.instances[key[:32]])
    live = [each for each in copies.values() if not (each.start and each.state == "REJECTED")]
    witness.require(len(live) <= 1 or is_sent_again, READ_ONCE, live)
    witness.world.counts["signal passed on"] += before is None and len(copies) > 1 and not is_sent_again
    witness.require(
        after.reply is None or json.loads(after.reply) in (None, key), "a request gets its own reply", after
    )


def check_passed_on(witness):
    """With all work finished. A signal that starts an instance is given up only with one that reads no signal."""
    for copies in witness.signal_copies.values():
        if all(each.start and each.state == "REJECTED" for each in copies.values()):
            holders = [witness.instances[each.id[:32]] for each in copies.values()]
            witness.require(not all(each.code.has_read_signal for each in holders), READ_ONCE, copies, holders)


def _once(witness, label, kind, id):
    if not witness.recovered(witness.instances[label[:32]]):
        witness.once((label, kind), id, "a step or item runs once")


def _may_be_left(witness, id):
    if (task := witness.tasks.get(id)) is None:
        return witness.instances[id].state in ("CANCELLED", "FAILED") or witness.asked["recover", id]
    words = witness.cleared[id] + task.extra_attempts + witness.asked["FAILED", id]
    return task.spec.policy.idempotent or (task.state != "SUCCEEDED" and witness.calls[id] <= words)


def _check_reads(witness, id):
    published = witness.committed[tables.STATES].get(id)
    read = json.loads(published.value)["read"] if published else []
    consumed = [json.loads(each.payload)[0] for each in _signals(witness, id) if each.state == "CONSUMED"]
    witness.require(sorted(read) == sorted(consumed), READ_ONCE, id, read, consumed)


def _check_undos(witness, instance):
    """It goes by the tasks and children themselves, and not by the instance's record of them."""
    calls = [call for call in witness.calls_of_code[instance.id] if not _is_old(call[0], instance)]
    undone = [label for label, is_undo, id in calls if is_undo and witness.tasks[id].state == "SUCCEEDED"]
    jobs = [(label, _job(witness, id)) for label, is_undo, id in calls if label.endswith(UNDONE) and not is_undo]
    owed = {
        label for label, job in jobs if (job.state == "SUCCEEDED" or job.uncertain) and not _was_overruled(witness, job)
    }
    is_complete = not undone if instance.state == "SUCCEEDED" else owed <= set(undone)
    witness.require(is_complete, "every effect is compensated", instance, owed, undone)
    witness.require(len(set(undone)) == len(undone), "a step or item runs once", instance, undone)
    numbers = [int(label.removesuffix(UNDONE).split("/")[2]) for label in undone]
    is_in_order = numbers == sorted(numbers, reverse=True)
    witness.require(is_in_order or witness.recovered(instance), "newest is undone first", instance, undone)
    witness.world.counts["code undo"] += len(undone)


def _was_overruled(witness, job):
    """Its outcome may have changed after the instance had it, by a late success or by a recovery of the child."""
    return (job.state == "FAILED" and witness.asked["FAILED", job.id]) or witness.asked["recover", job.id]


def _is_old(label, instance):
    return int(label.split("/")[1]) < instance.code.run


def _job(witness, id):
    return witness.tasks.get(id) or witness.instances[id]


def _signals(witness, id):
    return [each for key, each in witness.committed[tables.SIGNALS].items() if key.startswith(id)]


CHECKS = [
    (tables.TASKS, made),
    (tables.INSTANCES, made),
    (tables.SIGNALS, signal),
    (tables.STATES, state),
    (tables.INSTANCES, instance),
]
