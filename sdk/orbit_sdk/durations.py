"""Durations as people write them, turned into the wire's whole milliseconds."""

import math
import re
from datetime import timedelta

Duration = float | timedelta

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_WRITTEN = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?)(ms|s|m|h|d)")


def to_ms(duration: Duration, name: str = "duration") -> int:
    """Converts seconds or a timedelta. A positive duration never becomes zero. Errors speak of `name`."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"{name} must be a number of seconds or a timedelta, not {duration!r}")
    if not 0 <= seconds * 1000 < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {duration!r}")
    return max(1, round(seconds * 1000)) if seconds else 0


def parse_ms(text: str) -> int:
    """Reads a duration such as "100ms", "30s", "2m", "1h" or "7d"."""
    match = _WRITTEN.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is not a duration: write a number and a unit, like 100ms, 30s, 2m, 1h or 7d")
    return to_ms(float(match[1]) * _UNIT_SECONDS[match[2]])
