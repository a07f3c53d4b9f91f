"""Reads waiting tasks before their turn comes, so that a freed slot is filled in the commit that frees it."""

from collections.abc import Sequence

from orbit.actors.namespace.context import NamespaceContext
from orbit.actors.runtime.actor import ask
from orbit.actors.storage.records import Reading
from orbit.actors.tasks.messages import ListNext
from orbit.domain.tasks.records import Task, Ticket
from orbit.store.tables import TASKS

MOST_KEPT = 2000  # On the whole node
FEW_TICKETS = 100  # A larger launch makes its own read worth while.


class ReadAhead:
    def __init__(self, context: NamespaceContext) -> None:
        self._context, self._tail = context, context.records.tail(TASKS)
        self._is_reading = False

    async def fetch(self, reading: Reading, tickets: Sequence[Ticket]) -> None:
        """As `reading.fetch` of their tasks. If that needs the database, it also reads some that will start next."""
        ahead, latest, ids = self._tail.ahead, self._tail.latest, list[str]()
        for ticket in tickets:
            if ahead and (known := ahead.pop(ticket.id, None)):
                reading.assume(TASKS, known)
            else:
                ids.append(ticket.id)
        if self._is_reading or len(tickets) > FEW_TICKETS or all(each in latest for each in ids):
            await reading.fetch(TASKS, ids)
            return
        room, self._is_reading = MOST_KEPT // self._context.namespaces_on_node(), True
        try:
            following = await ask(self._context.refs["permits"], ListNext(tickets[-1], room // 2))
            following = [each for each in following if each not in ahead and each not in latest]
            await reading.fetch(TASKS, [*ids, *following])
        finally:
            self._is_reading = False
        if len(ahead) + len(following) > room:
            ahead.clear()
        for task in reading.present(TASKS, [each for each in following if each not in latest]):
            if isinstance(task, Task) and task.attempt is None:  # An attempt may have left large errors and notes.
                ahead[task.id] = task
