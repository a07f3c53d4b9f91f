"""A call that the code is waiting for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from orbit_sdk.flow import Workflow
from orbit_sdk.wire.code import Delivered, Issued

if TYPE_CHECKING:
    from orbit_sdk.code.loop import Timed


@dataclass(slots=True, eq=False)
class OpenCall:
    """`read` turns its news into the value or the exception that the code gets, and `settle` gives it that."""

    issued: Issued
    read: Callable[[Delivered], object]
    settle: Callable[[object], object]
    aliases: Sequence[str] = ()
    is_unsafe: bool = False  # Once it has started, its outcome must be waited for
    is_sent: bool = False
    is_void: bool = False  # It was stopped, and a time-out or cancel may take the place of its outcome
    timed: Timed | None = None
    child: Workflow[Any, Any] | None = None
