"""The policy options of a handler, a submit or a step, turned into the wire's `Policy`."""

from collections.abc import Mapping
from typing import Any

import msgspec

from orbit_sdk.durations import to_ms
from orbit_sdk.wire.tasks import Backoff, Policy

_DURATIONS = ("attempt_timeout", "total_timeout", "reconcile_after")
POLICY_OPTIONS = frozenset((*Policy.__struct_fields__, *_DURATIONS))


def amend_policy(policy: Policy, options: Mapping[str, Any]) -> Policy:
    """Applies the options, and checks the result as a node would. A duration as `backoff` is the first wait."""
    if not options:
        return policy
    changes = {**options}
    for name in _DURATIONS:
        if name in changes:
            if f"{name}_ms" in changes:
                raise TypeError(f"Give {name} or {name}_ms, not both")
            changes[f"{name}_ms"] = to_ms(changes.pop(name), name)
    if "backoff" in changes and not isinstance(changes["backoff"], Backoff | Mapping):
        changes["backoff"] = Backoff(to_ms(changes["backoff"], "backoff"))
    try:
        return policy.amended(msgspec.convert(msgspec.to_builtins(changes), Policy))
    except msgspec.ValidationError as error:
        raise ValueError(f"Invalid task policy: {error}") from None
