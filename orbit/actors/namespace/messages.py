"""Messages that several kinds of actor in a namespace take."""

from typing import Any

from orbit.actors.runtime.messages import Ask, Message
from orbit.domain.base import Ended
from orbit.domain.settings import NamespaceSettings
from orbit.store.table import Table
from orbit_sdk.wire.queues import NeededHandler


class Restore(Ask[None], frozen=True):
    """From the namespace's supervisor, to one actor at a time: load your state, and set no alarm yet."""


class Begin(Message, frozen=True):
    """From the namespace's supervisor, once all are restored. The last owner may renew leases for `overlap` yet."""

    overlap: int


class AlarmFired(Message, frozen=True):
    """From the actor's own alarm, or its parent: do what is due."""


class ConfigureNamespace(Message, frozen=True):
    """From `queues` to `permits` and `retention`, which apply the namespace's settings."""

    settings: NamespaceSettings


class WorkEnded(Message, frozen=True):
    """From a queue or instance to the actor that made the work: it has finished, or its outcome is in doubt."""

    endings: tuple[Ended, ...]


class ListNeeds(Ask[list[NeededHandler]], frozen=True):
    """From a route to each actor that keeps work, to learn which handlers that work will call."""


class Purge(Ask[None], frozen=True):
    """From `retention`, or a purge under way, to a table's owner: delete these rows, if they ended by `cutoff`."""

    table: Table[Any]
    ids: tuple[str, ...]
    cutoff: int
