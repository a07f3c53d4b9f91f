"""The object that a workflow function adds its steps to."""

from orbit_sdk.flow.builder.operators import Operators
from orbit_sdk.flow.builder.repeats import Repeats
from orbit_sdk.flow.builder.steps import Steps


class Flow(Steps, Repeats, Operators):
    """Steps run in the order written, unless they are inside `parallel`. Each returns a reference to its result."""
