"""The promises about schedules and subscriptions. A namespace has at most one of each."""

import json
from datetime import datetime

from orbit.actors.runtime.scheduler import MILLISECOND
from orbit.domain.base import to_micros
from orbit.store import tables
from tests.simulation.task_checks import on_time


def started(witness, before, after):
    """A task or an instance has changed."""
    made = getattr(after, "spec", after)
    if before is None and made.origin.kind == "schedule":
        _ticked(witness, after, made)
    elif before is None and made.origin.kind == "subscription":
        event = json.loads(made.input)
        witness.world.counts["delivery"] += 1
        witness.once(("event", event["id"]), after.id, "an event is delivered once")
        witness.once(("sequence", event["sequence"]), after.id, "an event is delivered once")
        together = event["id"] in witness.changed[tables.TASKS] and witness.tasks[event["id"]].state == event["state"]
        witness.require(together, "a delivery commits with its event", event)


def firing(witness, before, after):
    if after.cause == "CALENDAR":
        for tick in range(after.at, after.through + 1, _interval(witness)):
            witness.once(("judged", tick), after.id, "a tick is judged once")


def after_batch(witness):
    for schedule in witness.committed[tables.SCHEDULES].values() if tables.SCHEDULES in witness.changed else ():
        interval, waiting = _interval(witness), {due.at for due in schedule.waiting}
        ticks = range(schedule.created_at - schedule.created_at % interval + interval, schedule.next_at, interval)
        lost = [tick for tick in ticks if ("judged", tick) not in witness.unique and tick not in waiting]
        witness.require(not lost, "a tick starts or is recorded as skipped", lost, schedule)
    for subscription in witness.committed[tables.SUBSCRIPTIONS].values() if tables.TASKS in witness.changed else ():
        matches = sum(task.spec.handler == "work" and task.completed_at is not None for task in witness.tasks.values())
        deliveries = [task for task in witness.tasks.values() if task.spec.origin.kind == "subscription"]
        backlog = sum(task.completed_at is None for task in deliveries)
        counted = (subscription.matched, subscription.matched - subscription.dropped, subscription.backlog)
        witness.require(counted == (matches, len(deliveries), backlog), "no event is missed", subscription, matches)


def _ticked(witness, record, made):
    tick = to_micros(datetime.fromisoformat(json.loads(made.input)["scheduled_at"]), "scheduled_at")
    witness.world.counts["tick"] += 1
    witness.once(("tick", tick), record.id, "a tick starts once")
    witness.require(on_time(witness, made.created_at, tick), "nothing is early", record)
    settings = witness.committed[tables.SCHEDULES][made.origin.id].settings
    if settings.overlap != "ALLOW" and settings.policy.safety == "IDEMPOTENT":
        live = [task for task in witness.unfinished() if task.id in witness.tasks and task.spec.origin == made.origin]
        witness.require(len(live) <= 1, "ticks do not overlap", live)


def _interval(witness):
    [schedule] = witness.committed[tables.SCHEDULES].values()
    return schedule.settings.interval_ms * MILLISECOND


CHECKS = [(tables.TASKS, started), (tables.INSTANCES, started), (tables.FIRINGS, firing)]
