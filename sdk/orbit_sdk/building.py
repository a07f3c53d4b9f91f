"""Lets references, handlers and clients find the workflow that is being built or run, if there is one."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol


class BuildChecks(Protocol):
    """What references and handlers use of the builder's `Checker`, which imports them."""

    is_on: bool

    def record_read(self, reference: object, *, may_be_missing: bool = False) -> None: ...
    def check_type_test(self, reference: Any, caller: Any) -> None: ...
    def refuse_use(self, message: str) -> NoReturn: ...
    def refuse_handler_call(self, name: str) -> NoReturn: ...


current_checker: ContextVar[BuildChecks | None] = ContextVar("current_checker", default=None)

# Set while the body of an `async def` workflow runs. It blocks the instance with the message, and raises.
refuse_in_workflow: ContextVar[Callable[[str], NoReturn] | None] = ContextVar("refuse_in_workflow", default=None)
