"""Lets references and handlers find the workflow that is being built, if there is one."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orbit_sdk.flow.checks.checker import Checker

current_checker: ContextVar["Checker | None"] = ContextVar("current_checker", default=None)
