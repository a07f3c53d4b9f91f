"""The workflow builder: ordinary Python in, a definition that the server interprets out."""

from orbit_sdk.flow.builder import Flow
from orbit_sdk.flow.workflow import Workflow

__all__ = ["Flow", "Workflow"]
