"""Says why a task or a queue is not moving, and what would fix it."""

import shlex
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import islice

from orbit.domain.base import grouped, to_text
from orbit.domain.permits.lanes import QueuePermits
from orbit.domain.permits.matching import Permits
from orbit.domain.settings import Backlog
from orbit.domain.tallies import reports
from orbit.domain.tallies.rollups import Figures
from orbit.domain.tasks import labels
from orbit.domain.tasks.deadlocks import Deadlock
from orbit.domain.tasks.records import FINISHED, RECONCILE, Hold, Task, handler_of, has_invalid_input, ticket_of
from orbit_sdk.wire.common import Cause, Explanation

SHOWN = 20
_RESOLVE = (
    "find out whether the effect happened, "
    "then run `orbit tasks resolve {} --outcome OUTCOME` with SUCCEEDED, FAILED or RETRY"
)
RESOLVE = _RESOLVE.format("ID")
MEND_HANDLER = "deploy a handler that reads this input, or skip the step with `orbit workflows recover`"
QUARANTINED = Cause(
    "QUARANTINED", "it was set aside as corrupt or faulty", "see `orbit quarantine list`, then release it"
)


class Explainer:
    """The permits, with the tasks of one queue that hold them and that are uncertain."""

    def __init__(
        self,
        permits: Permits,
        queue: str,
        holding: Sequence[str],
        uncertain: frozenset[str],
        quarantined: Container[str],
        now: int,
    ) -> None:
        self._permits, self._queue, self._holding, self._uncertain, self._now = permits, queue, holding, uncertain, now
        self._quarantined = quarantined
        self._queue_permits: QueuePermits = permits.waiting.queues[queue]

    def of_task(self, task: Task, deadlock: Deadlock) -> Explanation:
        if task.state in FINISHED:
            return Explanation(f"The task is {task.state}.", [])
        if task.state == "RUNNING" and task.attempt:
            return Explanation(f"Attempt {task.attempt_count} is running on {task.attempt.holder.name!r}.", [])
        if task.state == "RECONCILING":
            reason = task.error.message if task.error else ""
            fix = _RESOLVE.format(f"{task.id} --generation {task.attempt_count}")
            return summed_up([Cause("RECONCILING", f"its outcome is unknown: {reason}", fix, (task.id,))])
        spec = task.spec
        causes = [*self._limits(), *self._workers(ticket_of(task).handler_key)]
        if spec.mutex_key in self._permits.waiting.mutexes.holders:
            causes.insert(0, self._mutex(spec.mutex_key))
        if task.due_at > self._now:
            code, what = ("BACKOFF", "its next attempt") if task.attempt_count else ("DELAYED", "it")
            causes.insert(0, Cause(code, f"{what} is not due until {to_text(task.due_at)}", "wait, or cancel it"))
        elif cause := deadlock.cause_for(ticket_of(task)):
            causes.insert(0, cause)
        if task.error and has_invalid_input(task):
            causes.insert(0, Cause(task.error.code, task.error.message, MEND_HANDLER, (task.id,)))
        return summed_up(causes or [Cause("IN_LINE", "it is waiting for its turn", "wait, or use a higher priority")])

    def of_queue(
        self, deadlock: Deadlock, backlog: Backlog, stranded: Sequence[Hold], recent: Mapping[str, Figures]
    ) -> Explanation:
        causes = [*filter(None, [deadlock.any_cause(self._queue)]), *_lost_workers(stranded), *self._limits()]
        for needed in [needed for needed in self._queue_permits.lanes if needed[0] != RECONCILE][:SHOWN]:
            causes += self._workers(needed)
        causes += map(self._mutex, self._permits.waiting.mutexes.contended(self._queue)[:SHOWN])
        if uncertain := self._uncertain:
            message = f"{len(uncertain)} task(s) have an unknown outcome"
            causes.append(Cause("RECONCILING", message, RESOLVE, tuple(sorted(uncertain)[:SHOWN])))
        causes += self._fullness(backlog)
        causes += islice(reports.failing(self._queue, recent), SHOWN)
        if backing_off := self._queue_permits.backing_off:
            message = f"{len(backing_off)} task(s) did not succeed, and are waiting to try again"
            fix = "read their errors with `orbit tasks show ID`, and mend the cause"
            causes.append(Cause("BACKOFF", message, fix, tuple(islice(backing_off, SHOWN))))
        is_needed = self._queue_permits.delayed or any(figures.attempts for figures in recent.values())
        if is_needed and not self._permits.pools_of(self._queue) and all(each.code != "NO_WORKER" for each in causes):
            message = f"no worker is taking tasks from queue {self._queue!r}"
            causes.append(Cause("NO_WORKER", message, f"start one with {self._worker_command()}"))
        return summed_up(causes)

    def _fullness(self, backlog: Backlog) -> Iterator[Cause]:
        if backlog.is_memory_full:
            message = "the namespace's part of the node's memory is full, so submits are refused"
            yield Cause("MEMORY_FULL", message, "let work finish, or raise `orbit serve --memory`")
        elif backlog.room(self._queue) <= 0:
            limit = backlog.limits[self._queue]
            command = self._command("set", "--max-backlog", str(_raised(max(limit, backlog.sizes[self._queue]))))
            message = f"the queue is full at its backlog limit of {limit}, so submits are refused"
            yield Cause("QUEUE_FULL", message, f"let its tasks finish, or raise the limit, as with {command}")

    def _limits(self) -> Iterator[Cause]:
        queue_permits, permits, holding = self._queue_permits, self._permits, tuple(self._holding[:SHOWN])
        settings = queue_permits.settings
        if settings.paused:
            yield Cause("PAUSED", f"queue {self._queue!r} is paused", f"run {self._command('resume')}")
        if settings.max_concurrency is not None and queue_permits.running >= settings.max_concurrency:
            message = f"all {settings.max_concurrency} of the queue's `max_concurrency` slots are held"
            command = self._command("set", "--max-concurrency", str(_raised(settings.max_concurrency)))
            fix = f"cancel what holds them, or raise the limit, as with {command}"
            yield Cause("QUEUE_CONCURRENCY", message, fix, holding)
        if permits.max_concurrency is not None and permits.running >= permits.max_concurrency:
            message = f"the namespace's quota of {permits.max_concurrency} running tasks is used up"
            fix = f"raise it, as with `orbit namespace set --max-concurrency {_raised(permits.max_concurrency)}`"
            yield Cause("NAMESPACE_QUOTA", message, fix, holding)
        if queue_permits.rate is not None:
            opens_at = queue_permits.rate.opens_at(queue_permits.pending, self._now)
            if opens_at is None or opens_at > self._now:
                message = f"the queue is at its rate limit of {queue_permits.rate.per_second:g} starts a second"
                command = self._command("set", "--max-starts-per-second", f"{2 * queue_permits.rate.per_second:g}")
                yield Cause("RATE_LIMIT", message, f"raise it, as with {command}")

    def _workers(self, needed: str) -> Iterator[Cause]:
        handler, version = handler_of(needed)
        pools = self._permits.pools_of(self._queue)
        able = [pool for pool in pools if needed in pool.handler_keys]
        others = {number for pool in pools for name, number in map(handler_of, pool.handler_keys) if name == handler}
        start = self._worker_command()
        label = labels.quoted(handler)
        if able:
            if not any(pool.idle for pool in able):
                message = f"every worker with {label} is at capacity"
                yield Cause("WORKERS_BUSY", message, "add workers, or raise --capacity", tuple(self._holding[:SHOWN]))
        elif version in others:
            message = f"the task has `arguments`, and no worker with handler {handler!r} can read those"
            yield Cause("NO_WORKER", message, "upgrade the workers' SDK")
        elif others:
            message = f"no worker has version {version} of {label}, only version(s) {sorted(others)}"
            beside = "" if labels.workflow_of(handler) else ", which an app can declare beside its other versions"
            fix = f"start a worker with version {version}{beside}: {start}"
            yield Cause("WRONG_VERSION", message, fix)
        else:
            message = f"no worker on queue {self._queue!r} has {label}"
            yield Cause("NO_WORKER", message, f"start one with {start}")

    def _mutex(self, key: str) -> Cause:
        mutexes = self._permits.waiting.mutexes
        holders = tuple(dict.fromkeys(mutexes.holders[key]))
        holder = holders[0]
        if holder in self._quarantined:
            kind, fix = "quarantined task", QUARANTINED.fix
        elif holder in mutexes.stalled:
            kind, fix = "RECONCILING task", _RESOLVE.format(holder)
        else:
            kind, fix = "task", "wait for that task's handler to stop"
        return Cause("MUTEX_HELD", f"mutex key {key!r} is held by {kind} {holder}", fix, holders)

    def _worker_command(self) -> str:
        return f"`orbit worker MODULE:APP --queue {shlex.quote(self._queue)}`"

    def _command(self, verb: str, *options: str) -> str:
        words = [*options, "--", self._queue] if self._queue.startswith("-") else [self._queue, *options]
        return f"`orbit queues {verb} {shlex.join(words)}`"


def _lost_workers(stranded: Sequence[Hold]) -> Iterator[Cause]:
    for name, task_ids in grouped((hold.holder.name, hold.ticket.id) for hold in stranded)[:SHOWN]:
        message = f"worker {name!r} is not connected, and holds {len(task_ids)} task(s)"
        fix = "see that the worker runs. Unless it is back before its lease ends, these attempts count as lost"
        yield Cause("WORKER_LOST", message, fix, task_ids[:SHOWN])


def _raised(limit: int) -> int:
    return max(1, 2 * limit)


def summed_up(causes: list[Cause]) -> Explanation:
    if not causes:
        return Explanation("Nothing is blocked.", [])
    message = causes[0].message
    return Explanation(f"{message[0].upper()}{message[1:]}.", causes)
