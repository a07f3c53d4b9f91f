"""The promises about tasks, checked on every committed change. One batch may hold several transitions of a task."""

from collections import Counter
from math import ceil

from msgspec.structs import replace

from orbit.actors.runtime.scheduler import MILLISECOND, SECOND
from orbit.domain.tasks.records import is_drive
from orbit.store import tables

# A node reads the database's clock over a slow link.
CLOCK_ERROR = 400 * MILLISECOND
RESOLVED = b'"resolved"'


def task(witness, before, after):
    require, spec = witness.require, after.spec
    if before is None:
        _admitted(witness, after)
    else:
        retried = replace(before, retried_as=before.retried_as or after.retried_as, acts=after.acts)
        settled = before.uncertain and after.decision != before.decision
        contradicted = (
            after.uncertain and after.state == before.state and getattr(after.attempt, "state", None) == "SUCCEEDED"
        )
        unchanged = before.completed_at is None or retried == after or settled or contradicted
        require(unchanged, "an outcome is never overwritten", before, after)
        # One batch may give an unstarted attempt back, and then replace the task's input.
        if spec.debounce_key and (not before.attempt_count or (before.attempt_count == 1 and not after.attempt_count)):
            witness.world.counts["debounced"] += before.spec.available_at != spec.available_at
            before = replace(before, spec=replace(before.spec, input=spec.input, available_at=spec.available_at))
        adopted = replace(before.spec, policy=spec.policy, provisional=False)
        frozen = before.spec == spec or (before.spec.provisional and not before.attempt_count and adopted == spec)
        require(frozen, "nothing resets a timer or a deadline", before, after)
    if after.attempt_count and spec.handler == "charge":
        require(not spec.policy.idempotent, "no caller makes a handler less safe", after)
    require(after.attempt_count <= spec.policy.max_attempts + after.extra_attempts, "no limit is exceeded", after)
    require(after.extra_attempts <= witness.asked["RETRY", after.id], "an uncertain task is not run again", after)
    if after.attempt is not None:
        _attempt(witness, after, after.attempt)
    if after.completed_at is not None:
        _finished(witness, after)


def past_attempt(witness, before, after):
    _attempt(witness, witness.tasks[after.id[:32]], after.attempt)


def mutexes(witness, tasks):
    keys = Counter(task.spec.mutex_key for task in tasks if task.spec.mutex_key)
    witness.require(keys.total() == len(keys), "no limit is exceeded", "a mutex key has two holders", tasks)


def concurrency(witness, tasks):
    queues = Counter(task.spec.queue for task in tasks)
    counted = [(witness.committed[tables.QUEUES][queue], count) for queue, count in queues.items()]
    counted += [(settings, queues.total()) for settings in witness.committed[tables.SETTINGS].values()]
    for settings, count in counted:
        witness.require(count <= (settings.max_concurrency or count), "no limit is exceeded", settings, tasks)


def purged(witness, record):
    """`record` is a task or an instance."""
    witness.purged.add(record.id)
    if record.id in witness.tasks and is_drive(record):  # It is deleted as it ends.
        witness.tasks[record.id] = replace(record, state="CANCELLED", completed_at=witness.world.now())
        return
    witness.world.counts["purge"] += 1
    [settings] = witness.committed[tables.SETTINGS].values()
    old = (
        record.completed_at
        and witness.world.now() + CLOCK_ERROR >= record.completed_at + settings.retention_ms * MILLISECOND
    )
    origin = getattr(record, "spec", record).origin
    maker = witness.instances.get(origin.id) if origin.kind == "workflow" else None
    needed = maker is not None and maker.completed_at is None
    witness.require(old and not record.uncertain and not needed, "only what is old and settled is purged", record)


def on_time(witness, stored, due):
    """Something that was due then has happened: by the time that is stored with it, and by true time."""
    return stored >= due and witness.world.now() >= due - CLOCK_ERROR


def _admitted(witness, task):
    spec, origin = task.spec, task.spec.origin
    if origin.kind == "caller":
        if spec.idempotency_key is not None:
            witness.keyed(("task", spec.idempotency_key), task.id)
        asked_at = witness.asked["sent", spec.business_key]
        witness.require(spec.created_at >= asked_at - CLOCK_ERROR, "stored times are true", task, asked_at)
    witness.require(spec.created_at <= witness.world.now() + CLOCK_ERROR, "stored times are true", task)
    if (most := witness.committed[tables.QUEUES][spec.queue].max_backlog) < len(witness.tasks):
        backlog = sum(other.completed_at is None and other.spec.queue == spec.queue for other in witness.tasks.values())
        witness.require(backlog <= most, "no limit is exceeded", task)
    if origin.kind == "workflow":
        job_started(witness, task.id, origin)


def job_started(witness, job_id, origin):
    if witness.instances[origin.id].code is not None:  # Its steps do not stay, so `code_checks` goes by their labels.
        return
    step = witness.committed[tables.ACTIVATIONS][origin.id + origin.step]
    if step.kind in ("TASK", "CALL") or (step.kind == "MAP" and origin.index >= 0):
        witness.once((step.id, origin.index), job_id, "a step or item runs once")


def _attempt(witness, task, attempt):
    if attempt.token in witness.granted:
        return
    require, spec, at = witness.require, task.spec, attempt.authorized_at
    witness.granted[attempt.token] = task.id
    require(attempt.fencing_number > witness.fencing_number, "fencing numbers rise", task)
    witness.once(attempt.fencing_number, attempt.token, "fencing numbers rise")
    witness.next_fencing_number = max(witness.next_fencing_number, attempt.fencing_number)
    require(spec.created_at <= spec.available_at <= attempt.claimed_at <= at, "times are in order", task)
    require(on_time(witness, at, spec.available_at), "nothing is early", task)
    latest = [spec.deadline, spec.start_by if attempt.generation == 1 else None]
    require(all(at < limit for limit in latest if limit), "a deadline holds", task)
    queue = witness.committed[tables.QUEUES][spec.queue]
    require(not queue.paused or queue.id in witness.changed.get(tables.QUEUES, ()), "a pause holds", task)
    if rate := queue.max_starts_per_second:
        starts = witness.unique.setdefault(("starts", queue.id), [])
        starts.append(at)
        require(sum(at - SECOND < start <= at for start in starts) <= ceil(rate), "no limit is exceeded", queue, starts)


def _finished(witness, task):
    require, spec = witness.require, task.spec
    witness.finished_at.setdefault(task.id, witness.world.now())
    witness.world.counts[f"task {task.state}"] += 1
    if task.state == "SUCCEEDED":
        resolved = task.result == RESOLVED and witness.asked["SUCCEEDED", task.id]
        require(resolved or task.result in witness.returned[task.id], "a result is a handler's own", task)
    elif not spec.policy.idempotent and not task.uncertain:
        words = witness.cleared[task.id] + task.extra_attempts + witness.asked["FAILED", task.id]
        require(witness.calls[task.id] <= words, "an unknown outcome is not passed off as a failure", task)
    due = {"DEADLINE_EXCEEDED": spec.deadline, "START_BY_PASSED": spec.start_by}.get(task.error and task.error.code)
    require(due is None or on_time(witness, task.completed_at, due), "nothing is early", task)


def quarantined(witness, before, after):
    witness.require(False, "nothing crashes by itself", after)


CHECKS = [(tables.TASKS, task), (tables.ATTEMPTS, past_attempt), (tables.QUARANTINE, quarantined)]
