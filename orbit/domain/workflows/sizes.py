"""Estimates the memory that an instance holds."""

from orbit.domain.workflows.run import MapMemory, Run

RECORD_BYTES = 400


def size_of(run: Run) -> int:
    steps = (*run.steps.values(), *run.undos.values())
    return (
        len(run.input)
        + len(run.arguments)
        + sum(RECORD_BYTES + len(step.output or b"") for step in steps)
        + sum(RECORD_BYTES + len(signal.payload) for signal in run.signals.values())
        + sum(map(_size_of_map, run.map_memory.values()))
    )


def _size_of_map(memory: MapMemory) -> int:
    items = (*memory.in_flight.values(), *memory.fetched)
    held = sum(RECORD_BYTES + len(item.value) + len(item.output) for item in items)
    return held + sum(map(len, memory.page or ())) + sum(map(len, memory.results.values()))
