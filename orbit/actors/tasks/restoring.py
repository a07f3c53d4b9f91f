"""Rebuilds the unfinished tasks of a namespace from the database, and hands them to the actors that keep them."""

import sys
from collections import Counter
from functools import partial
from operator import attrgetter

from orbit.actors.namespace.context import NamespaceContext
from orbit.actors.tasks.messages import Adopt, Changed
from orbit.domain import memory
from orbit.domain.base import grouped
from orbit.domain.tasks.records import Task, Ticket, level_of, ticket_of
from orbit.store import queries
from orbit.store.queries import Slice
from orbit.store.selection import Selection
from orbit.store.table import Corrupt
from orbit.store.tables import HOLDS, TASKS


async def restore_waiting(context: NamespaceContext) -> None:
    def take(headers: list[Ticket]) -> None:
        tickets = tuple(_shared(header) for header in headers if header.id not in context.quarantined)
        for queue, size in Counter([ticket.queue for ticket in tickets]).items():
            context.backlog.adjust(queue, size)
        keyed = (ticket for ticket in tickets if ticket.mutex_key or ticket.fairness_key)
        context.backlog.other_bytes += sum(memory.use_of_keys(each.mutex_key, each.fairness_key) for each in keyed)
        context.refs["permits"].tell(Changed(waiting=tickets))

    def plausible(headers: list[Ticket]) -> bool:
        places = set(map(attrgetter("queue", "level"), headers))
        return all(queue in context.queues and level == level_of(level) for queue, level in places)

    await context.records.scan_headers(
        TASKS, "QUEUED", Ticket, take, lambda found: list(map(ticket_of, context.usable("task", found))), plausible
    )


async def restore_started(context: NamespaceContext) -> None:
    async def take(page: Slice[Task]) -> None:
        for corrupt in page.corrupt:
            await _set_aside_started(context, corrupt)
        for queue, tasks in grouped((task.spec.queue, task) for task in context.usable("task", page)):
            context.queues[queue].tell(Adopt(tasks, ()))

    holds = (await context.records.everything(HOLDS)).records
    for queue, own in grouped((hold.ticket.queue, hold) for hold in holds):  # First, since they delay reconcilers.
        context.queues[queue].tell(Adopt((), own))
    for state in ("RUNNING", "RECONCILING"):
        await context.records.scan(Selection(TASKS, 1000, {"state": state}), take)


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
        0,
        ticket.is_retry,
    )
