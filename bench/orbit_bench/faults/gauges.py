"""Watches what the processes of a stage use."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self

import psutil

from orbit_bench.rig.process import Process

SAMPLE_SECONDS = 0.25
MIB = 1 << 20


class Usage(NamedTuple):
    memory_mib: float
    threads: int
    descriptors: int


def usage(process: Process, *, children: bool = False) -> Usage:
    parent = psutil.Process(process.pid)
    family = [parent, *parent.children(recursive=True)] if children else [parent]
    return Usage(
        sum(member.memory_info().rss for member in family) / MIB,
        sum(member.num_threads() for member in family),
        sum(member.num_fds() for member in family),
    )


class MemoryGauge:
    """The resident memory of the largest of `processes`, over time."""

    def __init__(self, processes: Sequence[Process]) -> None:
        self._processes = processes
        self._samples: list[tuple[float, float]] = []
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def peak_mib(self, since: float = 0) -> float:
        self._sample()
        return max(memory for at, memory in self._samples[:] if at >= since)

    def _watch(self) -> None:
        while not self._closed.wait(SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        for process in self._processes:
            with suppress(psutil.Error):  # It is down just now.
                self._samples.append((time.monotonic(), usage(process).memory_mib))
