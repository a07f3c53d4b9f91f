"""Workflow definitions.

An `Expression` is any JSON in which an object with one `$` key is an operator:

    {"$ref": [ROOT, *path]}   ROOT is "input", "instance_id", or "arguments", "steps" or "errors" then a name,
                              "item" or "index" in a MAP's task options, "state" or "index" in a LOOP's
    {"$literal": JSON}        taken as it is
    {"$status": NAME}         SUCCEEDED, FAILED, TIMED_OUT or SKIPPED
    {"$eq" | "$ne" | "$lt" | "$le" | "$gt" | "$ge" | "$in": [A, B]}
    {"$and" | "$or": [...]}   {"$not": A}   booleans only; short-circuit
    {"$if": [TEST, A, B]}     A if TEST is true, or else B; the other is not evaluated
    {"$first": [...]}         the first that is present
    {"$join": [...]}          strings and numbers, as one string
"""

from typing import Annotated, Literal

from msgspec import Meta, Raw, field

from orbit_sdk.wire.common import ABSENT, NULL, Count, Name, PositiveMilliseconds, Request, Time, Version, View
from orbit_sdk.wire.tasks import Policy, Priority

Expression = Raw

MAX_CALL_DEPTH = 16
MAX_MAP_CONCURRENCY = 10_000
MAX_REPEATS = 1_000_000


class TaskCall(Request, frozen=True, kw_only=True):
    """A task that a step makes besides its own: a compensation, or a map's source."""

    handler: Name
    handler_version: Version = 1
    queue_id: Name = "default"
    policy: Policy = Policy()
    priority: Priority = 1
    input: Expression = ABSENT
    mutex_key: Expression = ABSENT


class Step(Request, frozen=True, kw_only=True, tag_field="kind"):
    """A step waits for `after` and for every step that it refers to.

    It is skipped if `when` is false, or if none of those steps succeeded, unless it is `always` or asks for the
    `$status` or error of one. A failure or time-out fails the workflow, unless it is listed in `tolerate` or routed
    by `on_failure` or `on_timeout` to a step, which then runs only in that case.
    """

    after: tuple[Name, ...] = ()
    when: Expression = ABSENT
    always: bool = False
    tolerate: tuple[Literal["FAILED", "TIMED_OUT"], ...] = ()
    on_failure: Name | None = None
    on_timeout: Name | None = None


class WorkStep(Step, frozen=True, kw_only=True):
    """Runs a task (`handler`) or a child workflow (`definition`, pinned to its newest `version` when published).

    `compensate` is called with {"input", "output"} of the step, or of each item of a map, and any "arguments".
    """

    handler: Name | None = None
    handler_version: Version = 1
    definition: Name | None = None
    version: Version | None = None
    input: Expression = ABSENT
    arguments: dict[Name, Expression] = field(default_factory=dict)
    queue_id: Name = "default"
    policy: Policy = Policy()
    priority: Priority = 1
    idempotency_key: Expression = ABSENT
    business_key: Expression = ABSENT
    mutex_key: Expression = ABSENT
    fairness_key: Expression = ABSENT
    delay_ms: Expression = ABSENT
    available_at: Expression = ABSENT
    start_by: Expression = ABSENT
    compensate: Name | TaskCall | None = None


class TaskStep(WorkStep, frozen=True, kw_only=True, tag="TASK"):
    pass


class CallStep(WorkStep, frozen=True, kw_only=True, tag="CALL"):
    pass


class PollStep(WorkStep, frozen=True, kw_only=True, tag="POLL"):
    """The handler returns {"status": "PENDING"} or {"status": "DONE", "output": ...}. Running out is TIMED_OUT."""

    interval_ms: PositiveMilliseconds
    max_rounds: Annotated[int, Meta(ge=1, le=MAX_REPEATS)] = MAX_REPEATS
    timeout_ms: Expression = ABSENT
    signal: Name | None = None
    correlation_key: Expression = ABSENT
    schema: Raw = ABSENT


class MapStep(WorkStep, frozen=True, kw_only=True, tag="MAP"):
    """Give `items` or `source`. `input` defaults to the item.

    A list gives its results in order, with null for a tolerated failure. A source is called with {"input", "cursor"}
    and returns {"items", "next_cursor"}; the step then gives {"total", "succeeded", "failed"}.
    """

    items: Expression = ABSENT
    source: TaskCall | None = None
    concurrency: Annotated[int, Meta(ge=1, le=MAX_MAP_CONCURRENCY)] = 100
    tolerated_failures: Count = 0


class LoopStep(WorkStep, frozen=True, kw_only=True, tag="LOOP"):
    """Each result is the next state, and `until` is asked after each. `input` defaults to the state."""

    state: Expression = NULL
    until: Expression
    max_iterations: Annotated[int, Meta(ge=1, le=MAX_REPEATS)]


class TimerStep(Step, frozen=True, kw_only=True, tag="TIMER"):
    """An `internal` timer takes no time and only joins other steps. Step lists and the timeline leave it out."""

    duration_ms: Expression = ABSENT
    until: Expression = ABSENT
    internal: bool = False


class SignalStep(Step, frozen=True, kw_only=True, tag="SIGNAL"):
    signal: Name
    correlation_key: Expression = ABSENT
    schema: Raw = ABSENT
    timeout_ms: Expression = ABSENT


class FailStep(Step, frozen=True, kw_only=True, tag="FAIL"):
    code: Name
    message: Expression = ABSENT


AnyStep = TaskStep | CallStep | PollStep | MapStep | LoopStep | TimerStep | SignalStep | FailStep


class Parameter(Request, frozen=True):
    name: Name
    default: Raw = ABSENT


class Code(Request, frozen=True):
    """The workflow is a function, which the workers of this queue run. Its definition has a `version` and no steps."""

    queue_id: Name = "default"


class OutputSchema(Request, frozen=True):
    """The JSON Schema of these steps' outputs. Only what a person gives at a skip is checked against it."""

    steps: tuple[str, ...]
    schema: Raw


class Definition(Request, frozen=True, kw_only=True):
    """The first of `parameters` is the input, and the rest are the arguments. With none, it takes only an input.

    `output_schemas` describe the handlers, so they are no part of a version's content: those published last count.
    """

    name: Name
    version: Version | None = None
    parameters: Annotated[tuple[Parameter, ...], Meta(max_length=256)] = ()
    steps: dict[str, AnyStep]
    output: Expression = NULL
    timeout_ms: PositiveMilliseconds | None = None
    compensation_timeout_ms: PositiveMilliseconds = 7 * 86_400_000
    failure_policy: Literal["FAIL_AFTER_SETTLED"] = "FAIL_AFTER_SETTLED"
    code: Code | None = None
    output_schemas: tuple[OutputSchema, ...] = ()


class DefinitionSummary(View, frozen=True):
    name: str
    version: int
    queues: tuple[str, ...]
    created_at: Time


class DefinitionView(DefinitionSummary, frozen=True):
    """`needs` gives, for each step, every step that it waits for."""

    definition: Raw
    needs: dict[str, tuple[str, ...]]


class PublishQuery(Request, frozen=True):
    """Without `current`, content that is already published does not become the version that a start by name gets."""

    current: bool = True


class DefinitionQuery(Request, frozen=True):
    version: Version | None = None
