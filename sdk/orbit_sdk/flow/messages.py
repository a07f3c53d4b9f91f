"""What handlers take and return when they serve a poll, a paged map or a compensation."""

from typing import Any, Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")
Input = TypeVar("Input")
Output = TypeVar("Output")


class Pending(Struct, frozen=True, tag_field="status", tag="PENDING"):
    """A poll's handler returns this to be asked again."""


class Done(Struct, Generic[T], frozen=True, tag_field="status", tag="DONE"):
    """A poll's handler returns this to end the poll with `output`."""

    output: T


class Compensation(Struct, Generic[Input, Output], frozen=True, omit_defaults=True):
    """The step to undo. `output` is None if it failed but may have had its effect.

    `arguments` are the step's other parameters, as plain JSON.
    """

    input: Input
    output: Output | None
    arguments: dict[str, Any] = {}


class PageRequest(Struct, Generic[Input], frozen=True):
    """Asks a map's source for a page. `cursor` is None at first, then the last page's `next_cursor`."""

    input: Input
    cursor: Any = None


class ItemPage(Struct, Generic[T], frozen=True):
    """A page from a map's source. The last has no `next_cursor`."""

    items: list[T]
    next_cursor: Any = None


class MapCounts(Struct, frozen=True):
    """The result of a map over a paged source."""

    total: int
    succeeded: int
    failed: int
