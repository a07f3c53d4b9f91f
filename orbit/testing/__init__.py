"""The real engine in this process, on virtual time."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orbit.testing.harness import Harness

__all__ = ["Harness"]


def __getattr__(name: str) -> Any:
    """pytest imports this package in every run, so the engine is loaded only when it is asked for."""
    if name != "Harness":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from orbit.testing.harness import Harness

    return Harness
