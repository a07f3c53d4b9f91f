"""Rebuilds the unfinished tasks of a namespace from the database, and hands them to the actors that keep them."""

import sys
from collections import Counter, defaultdict
from functools import partial
from operator import attrgetter

from orbit.actors.namespace.context import NamespaceContext
from orbit.actors.tasks.messages import Adopt, Changed
from orbit.domain.tasks.records import Hold, Task, Ticket, level_of, ticket_of
from orbit.store import queries
from orbit.store.table import Corrupt
from orbit.store.tables import HOLDS, TASKS


async def restore_waiting(context: NamespaceContext) -> None:
    def take(headers: list[Ticket]) -> None:
        tickets = tuple(_shared(header) for header in headers if header.id not in context.quarantined)
        for queue, size in Counter([ticket.queue for ticket in tickets]).items():
            context.backlog.adjust(queue, size)
        context.refs["permits"].tell(Changed(waiting=tickets))

    def plausible(headers: list[Ticket]) -> bool:
        places = set(map(attrgetter("queue", "level"), headers))
        return all(queue in context.queues and level == level_of(level) for queue, level in places)

    await context.records.scan_headers(
        TASKS, "QUEUED", Ticket, take, lambda found: list(map(ticket_of, context.usable("task", found))), plausible
    )


async def restore_started(context: NamespaceContext) -> None:
    tasks: defaultdict[str, list[Task]] = defaultdict(list)
    holds: defaultdict[str, list[Hold]] = defaultdict(list)
    for state in ("RUNNING", "RECONCILING"):
        found = await context.records.everything(TASKS, state=state)
        for corrupt in found.corrupt:
            await _set_aside_started(context, corrupt)
        for task in context.usable("task", found):
            tasks[task.spec.queue].append(task)
    for hold in (await context.records.everything(HOLDS)).records:
        holds[hold.ticket.queue].append(hold)
    for queue in sorted({*tasks, *holds}):
        context.queues[queue].tell(Adopt(tuple(tasks[queue]), tuple(holds[queue])))


async def _set_aside_started(context: NamespaceContext, corrupt: Corrupt) -> None:
    """Its handler may have run, or still be running, so it keeps the mutex key that its header names."""
    if corrupt.key not in context.quarantined:
        ticket = await context.records.query(partial(queries.header, table=TASKS, key=corrupt.key, kind=Ticket))
        mutex_key = ticket.mutex_key if ticket else None
        await context.set_aside("task", corrupt.key, corrupt, mutex_key)
        if mutex_key is not None:
            context.refs["permits"].tell(Changed(locked=((mutex_key, corrupt.key),)))


def _shared(ticket: Ticket) -> Ticket:
    """A million tickets should not each have their own copy of the same names."""
    intern, fairness_key = sys.intern, ticket.fairness_key
    return Ticket(
        ticket.due_at,
        ticket.id,
        intern(ticket.queue),
        intern(ticket.handler_key),
        ticket.level,
        fairness_key and intern(fairness_key),
        ticket.mutex_key,
        ticket.expires_at,
    )
