"""Turns the arguments of submit and start into the JSON of their requests."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, TypedDict

import msgspec

from orbit_sdk import codec
from orbit_sdk.client.keys import new_keys
from orbit_sdk.client.tracing import in_current_trace
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.flow import Workflow
from orbit_sdk.handlers.callees import OMITTED
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.handlers.policies import POLICY_OPTIONS, amend_policy
from orbit_sdk.wire.tasks import DEFAULT_POLICY, Backoff, Level, Policy, Safety, SubmitTask
from orbit_sdk.wire.workflows import StartWorkflow


class SubmitOptions(TypedDict, total=False):
    """Durations are seconds or timedeltas. None is the same as leaving an option out.

    `policy` amends the handler's own if it is a mapping, and replaces it if it is a `Policy`. The options after it
    amend the result. A duration as `backoff` is the wait before the first retry.
    """

    queue: str | None
    queue_id: str | None
    version: int | None
    handler_version: int | None
    priority: int | Level | None
    business_key: str | None
    mutex_key: str | None
    fairness_key: str | None
    delay: Duration | None
    delay_ms: int | None
    available_at: datetime | None
    start_by: datetime | None
    traceparent: str | None
    policy: Policy | Mapping[str, Any] | None
    safety: Safety | None
    max_attempts: int | None
    attempt_timeout: Duration | None
    attempt_timeout_ms: int | None
    total_timeout: Duration | None
    total_timeout_ms: int | None
    reconcile_after: Duration | None
    reconcile_after_ms: int | None
    backoff: Duration | Backoff | Mapping[str, float] | None


class StartOptions(TypedDict, total=False):
    """`version` picks one of a published definition's versions, by default the newest."""

    version: int | None
    business_key: str | None
    traceparent: str | None


_WIRE_NAMES = {"queue": "queue_id", "version": "handler_version", "delay": "delay_ms"}
_NO_POLICY = Policy()
_encode = msgspec.json.Encoder().encode


def task_prefix(handler: Handler[Any, Any] | str, queue_id: str, options: Mapping[str, Any]) -> bytes:
    """The start of a submit's JSON, which many tasks can share. `complete` adds the key, the input and the brace."""
    if isinstance(handler, Handler):
        name, version, policy = handler.name, handler.version, handler.policy
        queue_id = handler.queue_id or queue_id
    elif isinstance(handler, str):
        name, version, policy = handler, 1, _NO_POLICY
    else:
        raise TypeError(
            f"{handler!r} is not a handler: pass a function decorated with @app.task, without calling it, "
            "or a handler's name. Run a workflow with client.start"
        )
    task = SubmitTask(name, queue_id=queue_id, handler_version=version, policy=policy)
    options = in_current_trace(options)
    return _encode(_amend(task, options) if options else task)[:-1]


def workflow_prefix(name: str, options: Mapping[str, Any]) -> bytes:
    return _encode(StartWorkflow(name, **given(in_current_trace(options), StartOptions)))[:-1]


def complete(prefix: bytes, input: bytes, key: str) -> bytes:
    return b'%b,"idempotency_key":%b,"input":%b}' % (prefix, _encode(key), input)


def encode_input(target: object, input: object) -> bytes:
    """The JSON of an input, checked to reach the handler or workflow as it is. `input` may be `OMITTED`."""
    try:
        if isinstance(target, Handler):
            return target.callee.encode_input(input)
        if isinstance(target, Workflow):
            return codec.encode_as(target.default_input if input is OMITTED else input, target.input_type, relayed=True)
        return codec.encode(None if input is OMITTED else input)
    except codec.EncodeError as error:
        name = getattr(target, "name", target)
        raise codec.EncodeError(f"{name} cannot be given this input. {error.reason}", error.path) from None


def encode_all(target: object, inputs: Iterable[object]) -> list[bytes]:
    if isinstance(inputs, str | bytes | Mapping):
        raise TypeError(f"Pass a list of inputs, not one {type(inputs).__name__}")
    encoded: list[bytes] = []
    try:
        encoded.extend(map(partial(encode_input, target), inputs))
    except codec.EncodeError as error:
        raise codec.EncodeError(f"Input {len(encoded)}: {error}. Nothing was sent") from None
    return encoded


def keys_for(count: int, keys: Sequence[str] | None) -> Sequence[str]:
    if keys is None:
        return new_keys(count)
    if isinstance(keys, str) or len(keys) != count or not all(isinstance(key, str) for key in keys):
        raise ValueError(f"idempotency_keys must list one string for each of the {count} inputs")
    return keys


def given(options: Mapping[str, Any], known: type) -> dict[str, Any]:
    """The options that are not None. Refuses any that the TypedDict `known` lacks."""
    if unknown := options.keys() - known.__annotations__.keys():
        if "idempotency_key" in unknown:
            raise TypeError("Many items cannot share one idempotency_key: pass idempotency_keys, with one for each")
        raise TypeError(f"There is no option {min(unknown)!r}; the options are {', '.join(known.__annotations__)}")
    return {name: value for name, value in options.items() if value is not None}


def _amend(task: SubmitTask, options: Mapping[str, Any]) -> SubmitTask:
    fields = given(options, SubmitOptions)
    for name in fields.keys() & _WIRE_NAMES.keys():
        wire_name, value = _WIRE_NAMES[name], fields.pop(name)
        if wire_name in fields:
            raise TypeError(f"Give {name} or {wire_name}, not both")
        fields[wire_name] = to_ms(value, name) if name == "delay" else value
    chosen = fields.pop("policy", {})
    policy = DEFAULT_POLICY.amended(chosen) if isinstance(chosen, Policy) else amend_policy(task.policy, {**chosen})
    changes = {name: fields.pop(name) for name in fields.keys() & POLICY_OPTIONS}
    return msgspec.structs.replace(task, policy=amend_policy(policy, changes), **fields)
