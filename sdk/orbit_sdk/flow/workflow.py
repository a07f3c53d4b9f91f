"""A workflow function, and the definition that it builds."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from orbit_sdk.flow.builder import Flow
from orbit_sdk.wire.definitions import Definition

I = TypeVar("I")  # noqa: E741
O = TypeVar("O")  # noqa: E741


class Workflow(Generic[I, O]):
    def __init__(self, function: Callable[[Flow, I], O], *, name: str | None = None) -> None:
        self.name = name or function.__name__
        self.input_type: Any = Any
        self.result_type: Any = Any
        self.children: tuple[Workflow[Any, Any], ...] = ()

    def definition(self) -> Definition:
        return Definition(name=self.name, steps=Flow().steps)
