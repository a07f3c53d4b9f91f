"""What a deploy check can find."""

from typing import Literal, get_args

from msgspec import Struct

from orbit_sdk.wire.forecasts import WorkKind

MOST_MESSAGES = 20  # For one handler or workflow, since each refusal may be worded differently
MOST_IDS_SHOWN = 50

Failing = Literal[
    "MISSING_HANDLER", "MISSING_WORKFLOW", "INVALID_INPUT", "MISSING_FIELD", "DIVERGED", "WOULD_BLOCK", "FORBIDDEN"
]
Remark = Literal["DROPPED_SCHEDULE", "DAMAGED", "NO_SCHEMA", "BLOCKED_NOW", "NOT_REPLAYED"]
Count = Literal["ON_VERSION", "BEFORE_CHANGE", "AFTER_CHANGE"]
Code = Failing | Remark | Count
FAILING = get_args(Failing)


class Finding(Struct):
    """`count` is how many tasks, instances, schedules or subscriptions it concerns.

    `ids` has the first few, or all that a replay has found. `version` is that of a code workflow that was replayed.
    """

    code: Code
    fails: bool
    message: str
    kind: WorkKind
    definition: str | None = None
    handler: str | None = None
    handler_version: int | None = None
    queue_id: str | None = None
    step: tuple[str, ...] = ()
    count: int = 0
    ids: list[str] = []
    version: int | None = None
    change: str | None = None

    @classmethod
    def of_version(
        cls, code: Code, message: str, name: str, version: int, count: int = 0, change: str | None = None
    ) -> "Finding":
        return cls(code, code in FAILING, message, "workflow", name, count=count, version=version, change=change)

    @property
    def work(self) -> str:
        text = counted(self.count, self.kind) if self.count or self.version else f"{self.kind}s"
        if self.definition is not None:
            text += f" of {self.definition!r}"
        if self.version is not None:
            text += f" version {self.version}"
        if self.step:
            text += f", step {' > '.join(map(repr, self.step))}"
        ids = self.ids[:MOST_IDS_SHOWN]
        return f"{text}: {', '.join(ids)}{', ...' * (self.count > len(ids))}" if ids else text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
