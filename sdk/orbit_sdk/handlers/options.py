"""The options of `@app.task`, which an `App` may give defaults for."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import msgspec

from orbit_sdk.durations import Duration
from orbit_sdk.handlers.policies import amend_policy
from orbit_sdk.wire.common import MAX_KEY_BYTES
from orbit_sdk.wire.tasks import Backoff, Level, Policy, Priority, Safety

Errors = type[Exception] | Sequence[type[Exception]]


class TaskDefaults(TypedDict, total=False):
    """Durations are seconds or timedeltas. A duration as `backoff` is the wait before the first retry."""

    queue: str
    queue_id: str
    priority: int | Level
    safety: Safety
    max_attempts: int
    attempt_timeout: Duration
    attempt_timeout_ms: int
    total_timeout: Duration | None
    total_timeout_ms: int | None
    reconcile_after_ms: int
    backoff: Duration | Backoff | Mapping[str, float]
    fails_on: Errors
    retry_on: Errors
    isolated: bool


class TaskOptions(TaskDefaults, total=False):
    name: str
    version: int
    aliases: Sequence[str]


def handler_settings(user: str, options: Mapping[str, Any], known: type, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Checks options, and gives `Handler`'s keywords. `defaults` are an earlier result, which the options replace."""
    if unknown := options.keys() - known.__annotations__:
        raise TypeError(f"{user} has no option {min(unknown)!r}; it takes {', '.join(known.__annotations__)}")
    rest = {option: value for option, value in options.items() if value is not None}
    if "queue" in rest:
        rest["queue_id"] = rest.pop("queue")
    own = {option: check(option, rest.pop(option)) for option, check in _CHECKS.items() if option in rest}
    if both := set(own.get("fails_on", ())) & set(own.get("retry_on", ())):
        raise ValueError(f"{both.pop().__name__} is in both fails_on and retry_on: take it out of one")
    inherited = {**defaults}
    for option, opposite in (("fails_on", "retry_on"), ("retry_on", "fails_on")):
        inherited[option] = tuple(kind for kind in defaults.get(option, ()) if kind not in own.get(opposite, ()))
    policy = defaults.get("policy", Policy())
    if not options.keys().isdisjoint(("total_timeout", "total_timeout_ms")):  # None lifts the app's limit.
        policy = msgspec.structs.replace(policy, total_timeout_ms=msgspec.UNSET)
    return inherited | own | {"policy": amend_policy(policy, rest)}


def _name(option: str, text: object) -> object:
    if not isinstance(text, str) or not 0 < len(text.encode()) <= MAX_KEY_BYTES:
        raise ValueError(f"A handler's name, aliases and queue are text of 1 to {MAX_KEY_BYTES} bytes: {text!r}")
    return text


def _names(option: str, texts: object) -> object:
    return tuple(_name(option, text) for text in _as_tuple(texts))


def _version(option: str, version: object) -> object:
    if type(version) is not int or not 1 <= version < 2**31:
        raise ValueError(f"version must be a whole number from 1, not {version!r}")
    return version


def _priority(option: str, priority: object) -> object:
    try:
        return msgspec.convert(priority, Priority)
    except msgspec.ValidationError:
        raise ValueError(f"priority is LOW, NORMAL, HIGH, CRITICAL or a whole number, not {priority!r}") from None


def _errors(option: str, kinds: object) -> object:
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in _as_tuple(kinds)):
        raise TypeError(f"{option} takes exception classes, not {_as_tuple(kinds)!r}")
    return _as_tuple(kinds)


def _flag(option: str, value: object) -> object:
    if not isinstance(value, bool):
        raise TypeError(f"{option} is True or False, not {value!r}")
    return value


def _as_tuple(one_or_many: Any) -> tuple[Any, ...]:
    return tuple(one_or_many) if isinstance(one_or_many, list | tuple | set | frozenset) else (one_or_many,)


_CHECKS: dict[str, Any] = {
    "name": _name,
    "aliases": _names,
    "queue_id": _name,
    "version": _version,
    "priority": _priority,
    "fails_on": _errors,
    "retry_on": _errors,
    "isolated": _flag,
}
