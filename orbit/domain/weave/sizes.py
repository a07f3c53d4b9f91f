"""Estimates the memory that an instance holds."""

from orbit.domain.weave.run import Run, Spread

RECORD_BYTES = 400


def size_of(run: Run) -> int:
    steps = (*run.steps.values(), *run.undos.values())
    return (
        len(run.input)
        + sum(RECORD_BYTES + len(step.output or b"") for step in steps)
        + sum(RECORD_BYTES + len(signal.payload) for signal in run.signals.values())
        + sum(map(_size_of_map, run.spreads.values()))
    )


def _size_of_map(spread: Spread) -> int:
    items = (*spread.flying.values(), *spread.swept)
    held = sum(RECORD_BYTES + len(item.value) + len(item.output) for item in items)
    return held + sum(map(len, spread.page or ())) + sum(map(len, spread.results.values()))
