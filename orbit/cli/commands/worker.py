"""`orbit worker`, which the SDK defines."""

from orbit_sdk.cli.worker import worker as worker
