"""Percentiles by nearest rank, so that each is a value that was measured."""

from collections.abc import Iterable

RANKS = {"p50_ms": 50, "p95_ms": 95, "p99_ms": 99, "max_ms": 100}


def distribution(samples_ms: Iterable[float]) -> dict[str, float | None]:
    ordered = sorted(samples_ms)
    count = len(ordered)
    percentiles = {
        name: round(ordered[(percent * count + 99) // 100 - 1], 3) if count else None for name, percent in RANKS.items()
    }
    return {"count": count, **percentiles}
