"""Messages to `reads`. A record's `kind` is its class, so that senders need know nothing of tables."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from orbit.actors.runtime.messages import Ask, Message
from orbit.domain.access import Token
from orbit.domain.base import Record, Refused
from orbit.domain.failures import OpenFailure
from orbit.domain.tasks.records import Task
from orbit.domain.workflows.records import Instance
from orbit.store.sql import Cell
from orbit_sdk.wire.streams import Chunks
from orbit_sdk.wire.tasks import TaskState
from orbit_sdk.wire.workflows import WorkflowState

R = TypeVar("R", bound=Record)


class Select(Ask[tuple[list[R], str | None]], Generic[R], frozen=True):
    """From a route, for a page in order of id, strictly between `above` and `below`, and the id to go on from.

    `where` names indexed fields. A tuple means any of its values, and None means any value.
    """

    kind: type[R]
    limit: int
    where: Mapping[str, Cell | tuple[Cell, ...]] = {}
    above: str | None = None
    below: str | None = None
    newest_first: bool = False


class SelectUnder(Ask[list[R]], Generic[R], frozen=True):
    """From a route, for all of an instance's records of one kind. Activations come without their outputs."""

    kind: type[R]
    instance_id: str
    skip_corrupt: bool = False


class Get(Ask[list[R]], Generic[R], frozen=True):
    """From a route, for records that must exist. With `is_page`, only as many of the first as one read holds."""

    kind: type[R]
    ids: tuple[str, ...]
    is_page: bool = False


class GetAny(Ask[tuple[list[R], int]], Generic[R], frozen=True):
    """From a route, for the records among the first of these ids that one read holds, and how many ids that covers."""

    kind: type[R]
    ids: tuple[str, ...]


class GroupFailures(Ask[list[tuple[OpenFailure, int, int, int]]], frozen=True):
    """From a route, for a page of groups: each one's newest failure, its count, and its first and last times."""

    kind: type[OpenFailure]
    queues: tuple[str, ...] | None
    skip: int
    limit: int


class GetByKey(Ask[list[str]], frozen=True):
    """From a route, for the ids of the tasks or instances that these idempotency keys have made."""

    kind: type[Task] | type[Instance]
    keys: tuple[str, ...]


class GetWorkStates(Ask[dict[str, TaskState | WorkflowState]], frozen=True):
    """From a route, for the states of those of these tasks and instances that still exist."""

    task_ids: tuple[str, ...]
    instance_ids: tuple[str, ...]


class GetInputs(Ask[list[bytes | None]], frozen=True):
    """From a route, for as many inputs as fit a page. Each is given by its owner's id and the record's `input`."""

    owners: tuple[tuple[str, bytes | int], ...]


class Find(Ask[R | None], Generic[R], frozen=True):
    """From a route, for a task, instance or signal, once it is at rest or `wait` has passed. A token must reach it."""

    kind: type[R]
    id: str
    token: Token | None
    wait: int = 0
    request_id: str = ""


class FindAtRest(Ask[list[tuple[str, R | Refused | None]]], Generic[R], frozen=True):
    """From a route, for those of these tasks or instances that are at rest, refused or missing, once there is any."""

    kind: type[R]
    ids: tuple[str, ...]
    token: Token
    wait: int
    request_id: str


class StopWaiting(Message, frozen=True):
    """From a route whose client has left, to end the wait of its `Find` or `FindAtRest`."""

    request_id: str


class CameToRest(Message, frozen=True):
    """From a queue or instance, about ids that are in `context.watched`, to answer the callers who wait."""

    ids: tuple[str, ...]


class MakeId(Ask[str], frozen=True):
    """From a route, for an id that is later than every change so far and earlier than the rest."""


class ReadStream(Ask[Chunks | None], frozen=True):
    """From a route, for the chunks after an offset. It may wait for one or for the end. None if the work is unknown."""

    kind: type[Task] | type[Instance]
    id: str
    token: Token
    after: int
    wait: int
    request_id: str
