"""The workflow builder: ordinary Python in, a definition that the server interprets out."""

from orbit_sdk.flow.builder.branches import Wait
from orbit_sdk.flow.builder.flow import Flow
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.messages import Compensation, Done, ItemPage, MapCounts, PageRequest, Pending
from orbit_sdk.flow.workflow import Workflow

__all__ = [
    "BuildError",
    "Compensation",
    "Done",
    "Flow",
    "ItemPage",
    "MapCounts",
    "PageRequest",
    "Pending",
    "Wait",
    "Workflow",
]
