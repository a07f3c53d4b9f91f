"""The Django app: settings, `manage.py orbit_worker`, the outbox, and a backend for Django's Tasks API."""

from typing import TYPE_CHECKING

from orbit_sdk.django.discovery import discover
from orbit_sdk.django.outbox import submit_on_commit, using

if TYPE_CHECKING:
    from orbit_sdk.django.backend import Backend
else:

    def __getattr__(name: str) -> object:
        """`Backend` needs Django's Tasks API, which a project may not have."""
        if name != "Backend":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from orbit_sdk.django.backend import Backend

        return Backend


__all__ = ["Backend", "discover", "submit_on_commit", "using"]
