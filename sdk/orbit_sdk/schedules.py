"""Schedules as they are written in Python: beside a handler or workflow, or in a call of a client."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypedDict

from msgspec import Raw

from orbit_sdk import codec
from orbit_sdk.client.requests import encode_input
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.flow import Workflow
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.handlers.parameters import OMITTED
from orbit_sdk.wire.schedules import Missed, Overlap, ScheduleSettings, Tick
from orbit_sdk.wire.tasks import Level, Policy

Target = Handler[Any, Any] | Workflow[Any, Any]


class ScheduleOptions(TypedDict, total=False):
    """Give `cron` or `every`. Durations are seconds or timedeltas. None is the same as leaving an option out."""

    cron: str | None
    timezone: str | None
    every: Duration | None
    input: object
    arguments: Mapping[str, object] | None
    overlap: Overlap | None
    missed: Missed | None
    missed_limit: int | None
    grace: Duration | None
    paused: bool | None
    business_key: str | None
    queue: str | None
    priority: int | Level | None
    policy: Policy | None
    mutex_key: str | None
    fairness_key: str | None
    version: int | None


class Declaration(NamedTuple):
    """What `@app.schedule` records."""

    target: Target
    options: ScheduleOptions


def settings_of(
    target: Target | str, options: Mapping[str, Any], is_workflow: bool = False, *, check_types: bool = True
) -> ScheduleSettings:
    """A string names a handler, or with `is_workflow` a definition."""
    if unknown := options.keys() - (known := ScheduleOptions.__annotations__):
        raise TypeError(f"A schedule has no option {min(unknown)!r}; it takes {', '.join(known)}")
    given = {name: value for name, value in options.items() if value is not None}
    if ("cron" in given) == ("every" in given):
        raise TypeError('Give a schedule cron="..." or every=..., and not both')
    for name, wire_name in (("every", "interval_ms"), ("grace", "grace_ms")):
        if name in given:
            given[wire_name] = to_ms(given.pop(name), name)
    if "queue" in given:
        given["queue_id"] = given.pop("queue")
    if isinstance(target, Workflow) or is_workflow:
        fields: dict[str, Any] = {"definition": target if isinstance(target, str) else target.name}
    else:
        fields = task_fields(target)
        given["handler_version"] = given.pop("version", fields["handler_version"])
    if check_types and not isinstance(target, str) and "input" not in given and _keeps_its_default(target):
        given.setdefault("arguments", {})
    if check_types and not isinstance(target, str) and "arguments" in given:
        given["arguments"] = Raw(encode_input(target, OMITTED, given).arguments or b"{}")
    elif check_types and not isinstance(target, str):
        _check_input(target, given.get("input"))
    try:
        return codec.decode(codec.encode(fields | given), ScheduleSettings)  # type: ignore[no-any-return]
    except codec.DecodeError as error:
        raise ValueError(f"Invalid schedule: {error}") from None


def task_fields(handler: object) -> dict[str, Any]:
    """What a handler, or its name, says about the tasks that a node is to make for it."""
    if isinstance(handler, str):
        return {"handler": handler, "handler_version": 1}
    if not isinstance(handler, Handler):
        raise TypeError(f"{handler!r} is not a handler: decorate it with @app.task, below any @app.schedule")
    own = {name: value for name in ("queue_id", "priority") if (value := getattr(handler, name)) is not None}
    return {"handler": handler.name, "handler_version": handler.version, "policy": handler.policy, **own}


def _keeps_its_default(target: Target) -> bool:
    """`def cleanup(days=30)` is not asking for a tick, though it has no annotation that would refuse one."""
    default = target.parameters.default
    return default is not None and not isinstance(default, dict) and target.input_type is Any


def _check_input(target: Target, input: object) -> None:
    """Finds now what would otherwise fail, or arrive changed, at every tick."""
    if others := target.parameters.others_required:
        raise TypeError(f"{target.name} needs {', '.join(others)}: give its schedule arguments={{...}}")
    try:
        tick = Tick("", datetime.now(UTC), input)
        codec.encode_as(tick, target.input_type, relayed=isinstance(target, Workflow))
    except codec.EncodeError as error:
        raise codec.EncodeError(
            f"{target.name} cannot read the ticks of its schedule ({error}): annotate its input as Tick[T], "
            "where T is the type of the schedule's own input, or give the schedule arguments={...}"
        ) from None
