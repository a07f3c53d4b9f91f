"""The inputs that schedules and subscriptions will pass."""

import msgspec
from msgspec.structs import fields

from orbit.domain.base import to_text
from orbit.domain.definitions.expressions import encode
from orbit.domain.forecasts.parts import BOOLEAN, INTEGER, NOTHING, TEXT, UNKNOWN, Given, given, known
from orbit.domain.triggers.schedules import Schedule
from orbit.domain.triggers.subscriptions import Subscription, states_of
from orbit_sdk.wire.common import ABSENT
from orbit_sdk.wire.forecasts import FutureCall, Object, Part, Unknown
from orbit_sdk.wire.subscriptions import StateEvent

ANY_EVENT: dict[str, Part] = dict.fromkeys((field.encode_name for field in fields(StateEvent)), UNKNOWN)


def next_tick(schedule: Schedule, now: int) -> Given:
    if schedule.settings.arguments:
        return given(ABSENT, schedule.settings.arguments)
    at = to_text(now if schedule.next_at is None else schedule.next_at)
    return Given(
        known(msgspec.json.encode({"schedule": schedule.id, "scheduled_at": at, "input": schedule.settings.input}))
    )


def deliveries(subscription: Subscription, now: int) -> list[FutureCall]:
    """One for each kind of work and state that the filter lets through."""
    settings = subscription.settings
    chosen = settings.filter

    def text(value: str | None, otherwise: Part = TEXT) -> Part:
        return otherwise if value is None else known(encode(value))

    shared = ANY_EVENT | {
        "subscription": text(subscription.id),
        "sequence": INTEGER,
        "at": text(to_text(now)),
        "id": TEXT,
        "source": Object({"kind": TEXT, "id": TEXT}),
        "business_key": text(chosen.business_key, Unknown(("string", "null"))),
        "error": Unknown(("object", "null")),
        "effect_uncertain": BOOLEAN,
    }
    by_kind = {
        "task": {"handler": text(chosen.handler), "queue_id": text(chosen.queue_id), "definition": NOTHING},
        "workflow": {"handler": NOTHING, "queue_id": NOTHING, "definition": text(chosen.definition)},
    }
    events = (
        Object(shared | own | {"kind": text(kind), "state": text(state)})
        for (kind, own), states in zip(by_kind.items(), states_of(chosen), strict=True)
        for state in sorted(states)
    )
    return [FutureCall(settings.handler, settings.handler_version, settings.queue_id, event) for event in events]
