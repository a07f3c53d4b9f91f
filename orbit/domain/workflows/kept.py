"""The limit on the values that one instance keeps. They are all in memory while it is."""

from msgspec.structs import replace

from orbit.domain.base import cut
from orbit.domain.definitions.expressions import Fault
from orbit.domain.workflows.records import Activation
from orbit_sdk.wire.common import Failure

MAX_KEPT_BYTES = 64 << 20
ALWAYS_KEPT_BYTES = 1024  # A definition has few enough steps for each to keep this much.
ELEMENT_BYTES = 64  # What one element of a map's list or results takes, beside its text

OVER_LIMIT = "the workflow is at its limit of 64 MiB of step outputs: return references, or use child workflows"
# The step did succeed. To fail it would hide its effect from compensation, and invite a retry that repeats it.
NOT_KEPT = Failure("TOO_LARGE", f"the step succeeded, but its output is not kept, since {OVER_LIMIT}")


def bytes_of(activation: Activation | None) -> int:
    if activation is None:
        return 0
    return len(activation.output or b"") + (bytes_of_error(activation.error) if activation.error else 0)


def bytes_of_error(error: Failure) -> int:
    return len(error.message) + len(error.traceback or "")


def shortened(error: Failure) -> Failure:
    return replace(error, message=cut(error.message, ALWAYS_KEPT_BYTES), traceback=None)


def output_of(step: Activation) -> bytes | None:
    """An output that was not kept must not pass for a missing one, which has a default."""
    if step.error is not None and step.state == "SUCCEEDED" and step.output is None:
        raise Fault("TOO_LARGE", f"the output of step {step.name!r} was not kept, since {OVER_LIMIT}")
    return step.output
