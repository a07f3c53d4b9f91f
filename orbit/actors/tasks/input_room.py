"""How a queue keeps large inputs in the database until their worker is ready to read them."""

from orbit.actors.namespace.context import NamespaceContext
from orbit.actors.runtime.actor import ask
from orbit.actors.storage.room import PARTS
from orbit.actors.workers.messages import ReturnRoom, TakeRoom
from orbit.domain import memory, values


class InputRoom:
    """The room that one launch has for its next page of inputs."""

    __slots__ = ("_context", "_refused", "_taken", "_worker_id")

    def __init__(self, context: NamespaceContext, worker_id: str) -> None:
        self._context, self._worker_id = context, worker_id
        self._taken = self._refused = 0

    def page_bytes(self) -> int:
        return min(
            values.INPUT_BYTES_AT_ONCE, memory.share_of(memory.GRANTS, self._context.namespaces_on_node()) // PARTS
        )

    async def take(self, size: int) -> bool:
        """Takes no time, so the caller may be reading. After False, it must close its reading and call `settle`."""
        if not self._taken:
            if await ask(self._context.refs["workers"], TakeRoom(self._worker_id, size)):
                self._taken = size
            else:
                self._refused = size
        return bool(self._taken)

    async def settle(self) -> None:
        """Gives back the room of a page that has been launched, or waits for the room that was refused."""
        workers, taken, refused = self._context.refs["workers"], self._taken, self._refused
        self._taken, self._refused = refused, 0
        if taken:
            workers.tell(ReturnRoom(self._worker_id, taken))
        elif refused:
            await ask(workers, TakeRoom(self._worker_id, refused, wait=True))
