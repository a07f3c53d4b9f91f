"""Type variables for the signatures of steps. Only type checkers import this."""

from collections.abc import Sequence
from typing import Any, Generic, Never, TypeAlias

from typing_extensions import TypeVar

from orbit_sdk.flow.builder.base import ChildWorkflow
from orbit_sdk.handlers.handler import Handler

# The defaults are what a handler named by a string takes and gives.
In = TypeVar("In", default=Any)
Out = TypeVar("Out", default=Any)
Item = TypeVar("Item", default=Any)
Query = TypeVar("Query", default=Any)
Nothing = TypeVar("Nothing", default=Never)

Work: TypeAlias = Handler[In, Out] | ChildWorkflow[In, Out] | str


class _Unmade(Generic[Nothing]):
    """No value has this type."""


MYPY = False
if MYPY:
    # mypy infers nothing from a union of two variables, so the handler alone decides `In`. It can then say which
    # type it expected, and read a dict display as a TypedDict. Other checkers do that unaided.
    Given: TypeAlias = In | Nothing
    Each: TypeAlias = Sequence[In] | Sequence[Nothing]
else:
    Given: TypeAlias = In | _Unmade[Nothing]
    Each: TypeAlias = Sequence[In] | _Unmade[Nothing]
