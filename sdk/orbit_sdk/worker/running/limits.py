"""When a process has run enough tasks, or grown enough, to be replaced."""

import mmap
import re
import sys

from msgspec import Struct

_UNIT_BYTES = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
_WRITTEN = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([kmg]i?b)")


class Limits(Struct, frozen=True):
    """`max_memory` is in bytes. Each method gives the reason to replace this process, if there is one."""

    max_tasks: int | None = None
    max_memory: int | None = None

    def __post_init__(self) -> None:
        for name, value in (("max_tasks", self.max_tasks), ("max_memory", self.max_memory)):
            if value is not None and (type(value) is not int or value < 1):
                raise ValueError(f"{name} must be a whole number from 1, not {value!r}")

    def reached_by_count(self, tasks: int) -> str | None:
        return f"it has taken its limit of {tasks:,} tasks" if tasks == self.max_tasks else None

    def reached_by_memory(self) -> str | None:
        if self.max_memory is None or (used := _resident_bytes()) <= self.max_memory:
            return None
        return f"it uses {used / 10**6:,.0f} MB, and the limit is {self.max_memory / 10**6:,g} MB"


def parse_size(text: str) -> int:
    """Reads a size such as "500MB" or "2GiB" as bytes."""
    match = _WRITTEN.fullmatch(text.lower())
    size = round(float(match[1]) * _UNIT_BYTES[match[2]]) if match else 0
    if not size:
        raise ValueError(f"{text!r} is not a size: write a number above 0 and a unit, like 500MB, 512MiB or 2GB")
    return size


def _resident_bytes() -> int:
    if sys.platform == "linux":  # Its `ru_maxrss` starts at the size of the parent process.
        try:
            with open("/proc/self/statm", "rb", buffering=0) as file:
                return int(file.read().split()[1]) * mmap.PAGESIZE
        except OSError:  # Out of descriptors, most likely. The next task's end looks again.
            return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # The peak, which macOS gives in bytes.
