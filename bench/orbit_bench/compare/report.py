"""Medians and paired ratios, as a table and a chart."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from orbit_bench.compare.catalogue import ORBITS
from orbit_bench.compare.run import Measurement

BAR_COLUMNS = 48


@dataclass(frozen=True)
class Comparison:
    """One workload. `runs` has each system's measurements, a round at a time."""

    workload: str
    runs: dict[str, list[Measurement]]

    @property
    def is_latency(self) -> bool:
        return self.workload == "latency"

    def values(self, system: str) -> list[float]:
        return [run["p50_ms" if self.is_latency else "per_s"] for run in self.runs[system]]

    def speedup(self, orbit: str, peer: str) -> float:
        """How many times faster Orbit was: the median over rounds, since one round's runs share their noise."""
        pairs = zip(self.values(orbit), self.values(peer), strict=True)
        return median(theirs / ours if self.is_latency else ours / theirs for ours, theirs in pairs)

    def speedups(self, peer: str) -> dict[str, float]:
        orbits = [] if peer in ORBITS else [orbit for orbit in ORBITS if orbit in self.runs]
        return {orbit: round(self.speedup(orbit, peer), 2) for orbit in orbits}

    def summary(self) -> dict[str, object]:
        systems = {
            system: {"median": median(self.values(system)), "speedup_of": self.speedups(system), "runs": runs}
            for system, runs in self.runs.items()
        }
        return {"workload": self.workload, "unit": "p50_ms" if self.is_latency else "per_s", "systems": systems}

    def text(self) -> str:
        unit = "median time of one task in ms, lower is better" if self.is_latency else "per second, higher is better"
        return "\n".join([f"{self.workload} ({unit})", "", *self._table(), "", *self._chart(), ""])

    def _number(self, value: float) -> str:
        return f"{value:,.2f}" if self.is_latency else f"{value:,.0f}"

    def _table(self) -> Iterator[str]:
        rows = [["System", "Median", "Least", "Most", *(f"{orbit} is" for orbit in ORBITS)]]
        for system in self.runs:
            values, speedups = self.values(system), self.speedups(system)
            ratios = [f"{speedups[orbit]:.2f}x as fast" if orbit in speedups else "" for orbit in ORBITS]
            rows.append([system, *(self._number(pick(values)) for pick in (median, min, max)), *ratios])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *cells in rows:
            yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()

    def _chart(self) -> Iterator[str]:
        medians = {system: median(self.values(system)) for system in self.runs}
        width, longest = max(map(len, medians)), max(medians.values())
        for system, value in sorted(medians.items(), key=lambda item: item[1], reverse=not self.is_latency):
            bar = ("█" if system in ORBITS else "░") * max(1, round(BAR_COLUMNS * value / longest))
            yield f"{system:<{width}}  {bar} {self._number(value)}"
