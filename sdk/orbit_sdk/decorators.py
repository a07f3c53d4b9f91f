"""The types of `@app.task(...)` and `@app.workflow(...)`."""

from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Protocol, TypeVar, overload

from orbit_sdk.code.run import Run
from orbit_sdk.flow import Flow
from orbit_sdk.functions import AsyncFunction, DefFunction, P, WorkflowFunction
from orbit_sdk.handlers.handler import Input, Output

First_contra = TypeVar("First_contra", contravariant=True)
Result_co = TypeVar("Result_co", covariant=True)


class WithInput(Protocol[P, First_contra, Result_co]):
    """A function seen in two ways, so that a type checker learns its whole signature and its first parameter."""

    @overload
    def __call__(self, input: First_contra, /, *args: Any, **kwargs: Any) -> Result_co: ...
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Result_co: ...


class FlowWithInput(Protocol[P, First_contra, Result_co]):
    @overload
    def __call__(self, flow: Flow, input: First_contra, /, *args: Any, **kwargs: Any) -> Result_co: ...
    @overload
    def __call__(self, flow: Flow, /, *args: P.args, **kwargs: P.kwargs) -> Result_co: ...


class RunWithInput(Protocol[P, First_contra, Result_co]):
    @overload
    def __call__(
        self, run: Run, input: First_contra, /, *args: Any, **kwargs: Any
    ) -> Coroutine[Any, Any, Result_co]: ...
    @overload
    def __call__(self, run: Run, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, Result_co]: ...


Coroutined = Coroutine[Any, Any, Output]


class TaskDecorator(Protocol):
    @overload
    def __call__(self, function: WithInput[P, Input, Coroutined[Output]], /) -> AsyncFunction[P, Input, Output]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: WithInput[P, Input, Output], /) -> DefFunction[P, Input, Output]: ...
    @overload
    def __call__(self, function: Callable[P, Coroutined[Output]], /) -> AsyncFunction[P, None, Output]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[P, Output], /) -> DefFunction[P, None, Output]: ...


class WorkflowDecorator(Protocol):
    @overload
    def __call__(self, function: RunWithInput[P, Input, Output], /) -> WorkflowFunction[P, Input, Output]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[Run, P], Coroutined[Output]], /
    ) -> WorkflowFunction[P, None, Output]: ...
    @overload
    def __call__(self, function: FlowWithInput[P, Input, Output], /) -> WorkflowFunction[P, Input, Output]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[Flow, P], Output], /) -> WorkflowFunction[P, None, Output]: ...
