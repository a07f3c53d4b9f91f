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
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.handlers.parameters import OMITTED, Call
from orbit_sdk.handlers.policies import POLICY_OPTIONS, amend_policy
from orbit_sdk.wire.tasks import DEFAULT_POLICY, Backoff, Level, Policy, Safety, SubmitTask
from orbit_sdk.wire.workflows import StartWorkflow


class _TaskOptions(TypedDict, total=False):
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
    debounce_key: str | None
    debounce_max_wait: Duration | None
    debounce_max_wait_ms: int | None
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


class _WorkflowOptions(TypedDict, total=False):
    """`version` picks one of a published definition's versions, by default the newest."""

    version: int | None
    business_key: str | None
    traceparent: str | None


class SubmitOptions(_TaskOptions, total=False):
    """`arguments` gives parameters by name, beside the input."""

    arguments: Mapping[str, object] | None


class StartOptions(_WorkflowOptions, total=False):
    arguments: Mapping[str, object] | None


class OneSubmitOptions(_TaskOptions, total=False):
    """`compensate` is for a step or child of an `async def` workflow."""

    idempotency_key: str | None
    compensate: Handler[Any, Any] | str | None


class OneStartOptions(_WorkflowOptions, total=False):
    idempotency_key: str | None
    compensate: Handler[Any, Any] | str | None


_WIRE_NAMES = {
    "queue": "queue_id",
    "version": "handler_version",
    "delay": "delay_ms",
    "debounce_max_wait": "debounce_max_wait_ms",
}
_NO_POLICY = Policy()
_encode = msgspec.json.Encoder().encode


def task_prefix(handler: Handler[Any, Any] | str, queue_id: str, options: Mapping[str, Any]) -> bytes:
    """The start of a submit's JSON, which many tasks can share. `complete` adds the key, the input and the brace."""
    priority: int | Level = 1
    if isinstance(handler, Handler):
        name, version, policy = handler.name, handler.version, handler.policy
        queue_id = handler.queue_id or queue_id
        priority = priority if handler.priority is None else handler.priority
    elif isinstance(handler, str):
        name, version, policy = handler, 1, _NO_POLICY
    else:
        raise TypeError(
            f"{handler!r} is not a handler: pass a function decorated with @app.task, without calling it, "
            "or a handler's name. Run a workflow with client.start"
        )
    task = SubmitTask(name, queue_id=queue_id, handler_version=version, policy=policy, priority=priority)
    options = in_current_trace(options)
    return _encode(_amend(task, options) if options else task)[:-1]


def workflow_prefix(name: str, options: Mapping[str, Any]) -> bytes:
    fields = given(in_current_trace(options), StartOptions)
    fields.pop("arguments", None)
    return _encode(StartWorkflow(name, **fields))[:-1]


def complete(prefix: bytes, call: Call, key: str | None) -> bytes:
    input, arguments = call
    if arguments is None and input is not None:
        return b'%b,"idempotency_key":%b,"input":%b}' % (prefix, _encode(key), input)
    parts = b"" if input is None else b',"input":%b' % input
    parts += b"" if arguments is None else b',"arguments":%b' % arguments
    return b'%b,"idempotency_key":%b%b}' % (prefix, _encode(key), parts)


def encode_call(
    target: Handler[Any, Any] | Workflow[Any, Any], args: Sequence[object], kwargs: Mapping[str, Any]
) -> Call:
    """The JSON of a call, checked to reach the handler or workflow as it is."""
    try:
        return target.parameters.encode_call(args, kwargs)
    except codec.EncodeError as error:
        raise _naming(target, error) from None


def encode_input(target: object, input: object, options: Mapping[str, Any]) -> Call:
    """`encode_call` for an input, which may be `OMITTED`, and the option `arguments`. The target may be a name."""
    arguments = options.get("arguments")
    if arguments is not None and not (isinstance(arguments, Mapping) and all(type(key) is str for key in arguments)):
        raise TypeError("arguments is a dict from the names of parameters to their values")
    try:
        if isinstance(target, Handler | Workflow):
            return target.parameters.encode(input, arguments)
        data = None if input is OMITTED else codec.encode(input)
        return Call(data, None if arguments is None else codec.encode(dict(arguments)))
    except codec.EncodeError as error:
        raise _naming(target, error) from None


def _naming(target: object, error: codec.EncodeError) -> codec.EncodeError:
    return codec.EncodeError(
        f"{getattr(target, 'name', target)} cannot be given this input. {error.reason}", error.path
    )


def encode_all(target: object, inputs: Iterable[object], options: Mapping[str, Any]) -> list[Call]:
    if isinstance(inputs, str | bytes | Mapping):
        raise TypeError(f"Pass a list of inputs, not one {type(inputs).__name__}")
    encoded: list[Call] = []
    try:
        encoded.extend(map(partial(encode_input, target, options=options), inputs))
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
    fields.pop("arguments", None)
    for name in fields.keys() & _WIRE_NAMES.keys():
        wire_name, value = _WIRE_NAMES[name], fields.pop(name)
        if wire_name in fields:
            raise TypeError(f"Give {name} or {wire_name}, not both")
        fields[wire_name] = to_ms(value, name) if wire_name.endswith("_ms") else value
    chosen = fields.pop("policy", {})
    policy = DEFAULT_POLICY.amended(chosen) if isinstance(chosen, Policy) else amend_policy(task.policy, {**chosen})
    changes = {name: fields.pop(name) for name in fields.keys() & POLICY_OPTIONS}
    return msgspec.structs.replace(task, policy=amend_policy(policy, changes), **fields)
