"""The Orbit SDK."""

from orbit_sdk.app import App
from orbit_sdk.endings import Permanent
from orbit_sdk.flow import BuildError, Compensation, Done, Flow, ItemPage, MapCounts, PageRequest, Pending, Workflow

__all__ = [
    "App",
    "BuildError",
    "Compensation",
    "Done",
    "Flow",
    "ItemPage",
    "MapCounts",
    "PageRequest",
    "Pending",
    "Permanent",
    "Workflow",
]
