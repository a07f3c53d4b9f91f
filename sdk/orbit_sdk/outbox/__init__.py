"""Submits a task or starts a workflow inside your own MySQL transaction. `orbit relay` hands it to Orbit."""

from orbit_sdk.outbox.table import SCHEMA
from orbit_sdk.outbox.writing import start, submit

__all__ = ["SCHEMA", "start", "submit"]
