"""The rows of `orbit-width`. Importing a module adds its cases to CASES."""

from orbit_bench.scale.cases import features, incidents, interfaces
from orbit_bench.scale.cases.common import CASES

__all__ = ["CASES", "features", "incidents", "interfaces"]
