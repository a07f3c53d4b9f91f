"""Estimates the memory that an instance holds."""

from orbit.domain.workflows.records import Instance
from orbit.domain.workflows.run import MapMemory, Run
from orbit_sdk.wire.common import MAX_VALUE_BYTES

RECORD_BYTES = 400
GUESSED_STEP_BYTES = 64 << 10


def size_of(run: Run) -> int:
    return size_to_store(run) + sum(map(_rest_of_map, run.map_memory.values()))


def size_to_store(run: Run) -> int:
    """It takes no longer for a large instance, since it is worked out in every turn."""
    values = len(run.input) + len(run.arguments) + len(run.instance.output)
    values += run.kept_bytes + run.item_bytes + run.signal_bytes
    return values + RECORD_BYTES * (run.activations + len(run.signals))


def size_to_load(instance: Instance) -> int:
    if instance.size is not None:
        return instance.size
    input_bytes = instance.input if isinstance(instance.input, int) else 0
    return input_bytes + instance.signals * MAX_VALUE_BYTES + instance.activations * GUESSED_STEP_BYTES


def _rest_of_map(memory: MapMemory) -> int:
    return RECORD_BYTES * len(memory.in_flight) + sum(RECORD_BYTES + item.size for item in memory.fetched)
