"""Finding work by a key, and the failures that are still open."""

from typing import Annotated, Literal

from msgspec import Meta

from orbit_sdk.wire.common import Failure, Request, Time, View
from orbit_sdk.wire.tasks import TaskView
from orbit_sdk.wire.workflows import WorkflowView

# "retry": the task is a retry of one that matched.
MatchedBy = Literal["id", "idempotency_key", "business_key", "correlation_key", "retry"]


class SearchQuery(Request, frozen=True):
    q: Annotated[str, Meta(min_length=1, max_length=1024)]


class SearchResult(View, frozen=True):
    """Newest first. `matched_by` says, by id, why each is here.

    With `truncated`, more match than are given. `not_searched` has the kinds that the token may not read.
    """

    tasks: list[TaskView]
    workflows: list[WorkflowView]
    matched_by: dict[str, MatchedBy]
    truncated: bool
    not_searched: list[Literal["tasks", "workflows"]]


class FailureGroup(View, frozen=True):
    """Open failures of one handler or workflow whose errors differ only in numbers, ids and quoted text.

    `name` is the handler or the definition. `error` is that of `example_id`, without its traceback.
    Workflows are not `recoverable` once they have been compensated, or are past their deadline.
    """

    id: str
    name: str
    queue_id: str | None
    state: str
    effect_uncertain: bool
    error: Failure
    example_id: str
    count: int
    first_at: Time
    last_at: Time
    recoverable: bool = False
