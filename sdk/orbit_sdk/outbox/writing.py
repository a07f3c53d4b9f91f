"""Writes a row in the caller's transaction. It needs no node and no token, and neither begins nor commits."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar, Unpack

from msgspec import Struct

from orbit_sdk import codec
from orbit_sdk.client import requests
from orbit_sdk.client.keys import key_or_new
from orbit_sdk.client.requests import StartOptions, SubmitOptions
from orbit_sdk.errors import InvalidArgument
from orbit_sdk.flow import Workflow
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.handlers.parameters import OMITTED, Call, Omitted
from orbit_sdk.outbox import table
from orbit_sdk.outbox.table import Cursor
from orbit_sdk.wire.common import MAX_KEY_BYTES, MAX_VALUE_BYTES, PACKING_BYTES
from orbit_sdk.wire.definitions import Definition
from orbit_sdk.wire.tasks import SubmitTask
from orbit_sdk.wire.workflows import StartWorkflow

In = TypeVar("In")

REQUESTS: dict[str, type[SubmitTask | StartWorkflow]] = {"task": SubmitTask, "workflow": StartWorkflow}


class Family(Struct, frozen=True):
    """A workflow as the code that wrote the row has it."""

    definition: Definition
    children: tuple["Family", ...] = ()


def submit(
    cursor: Cursor,
    handler: Handler[In, Any] | str,
    input: In | Omitted | None = OMITTED,
    *,
    idempotency_key: str | None = None,
    **options: Unpack[SubmitOptions],
) -> str:
    """`Client.submit`, if and when the cursor's transaction commits. Gives the idempotency key."""
    return _submit(cursor, handler, requests.encode_input(handler, input, options), idempotency_key, options)


def start(
    cursor: Cursor,
    workflow: Workflow[In, Any] | str,
    input: In | Omitted | None = OMITTED,
    *,
    idempotency_key: str | None = None,
    **options: Unpack[StartOptions],
) -> str:
    """`Client.start`, if and when the cursor's transaction commits. Gives the idempotency key."""
    return _start(cursor, workflow, requests.encode_input(workflow, input, options), idempotency_key, options)


def write(
    cursor: Cursor, target: Any, call: Call, key: str | None, options: Mapping[str, Any], queue_id: str = "default"
) -> str:
    """`submit` or `start` for a call that is encoded already. `queue_id` is for a task that names no queue."""
    if isinstance(target, Workflow):
        return _start(cursor, target, call, key, options)
    return _submit(cursor, target, call, key, options, queue_id)


def _submit(
    cursor: Cursor, handler: Any, call: Call, key: str | None, options: Mapping[str, Any], queue_id: str = "default"
) -> str:
    return _insert(cursor, "task", requests.task_prefix(handler, queue_id, options), call, key, None)


def _start(cursor: Cursor, workflow: Any, call: Call, key: str | None, options: Mapping[str, Any]) -> str:
    if isinstance(workflow, str):
        name, family = workflow, None
    elif isinstance(workflow, Workflow):
        name, family = workflow.name, None if options.get("version") else _encoded_family(workflow)
    else:
        raise TypeError(f"{workflow!r} is not a workflow: pass a function decorated with @app.workflow, or a name")
    return _insert(cursor, "workflow", requests.workflow_prefix(name, options), call, key, family)


def _insert(cursor: Cursor, kind: str, prefix: bytes, call: Call, key: str | None, family: bytes | None) -> str:
    """Raises for what can be told without a node, while the caller can still roll back."""
    key = key_or_new(key)
    room = MAX_VALUE_BYTES - (0 if call.arguments is None else PACKING_BYTES)
    for part in filter(None, call):
        room -= len(codec.storable(bytes(part), room))
    request = requests.complete(prefix, call, key)
    try:
        codec.decode(request, REQUESTS[kind])
    except codec.DecodeError as error:
        raise InvalidArgument(f"Invalid {kind}: {error}") from None
    if len(key.encode()) > MAX_KEY_BYTES:
        raise InvalidArgument(f"idempotency_key is over the limit of {MAX_KEY_BYTES} bytes: shorten or hash it")
    table.insert(cursor, kind, key, request, family)
    return key


@lru_cache(maxsize=256)
def _encoded_family(workflow: Workflow[Any, Any]) -> bytes:
    return codec.encode(_family(workflow))


def _family(workflow: Workflow[Any, Any]) -> Family:
    return Family(workflow.definition(), tuple(map(_family, workflow.children)))
