"""What `orbit_worker` discovers."""

from orbit_bench.scale.handlers import app, echo

__all__ = ["app", "echo"]
