"""The object that a workflow function adds its steps to."""

from orbit_sdk.wire.definitions import AnyStep


class Flow:
    def __init__(self) -> None:
        self.steps: dict[str, AnyStep] = {}
