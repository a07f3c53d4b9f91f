"""Medians and paired ratios, as the rows of a Markdown table."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from orbit_bench.compare.cases import CASES
from orbit_bench.compare.run import Measurement

HEADER = "| Case | Measures | Unit | Orbit | Peer | Ratio | Range | Target |\n|---|---|---|--:|--:|--:|--:|--:|"
UNITS = {"per_s": "a second", "p50_ms": "ms, median", "p99_ms": "ms, p99"}


@dataclass(frozen=True)
class Comparison:
    """One case. `runs` has the measurements of Orbit and of each peer, a round at a time."""

    case: str
    runs: dict[str, list[Measurement]]

    @property
    def peers(self) -> list[str]:
        return [system for system in self.runs if system != "orbit"]

    def ratios(self, peer: str, figure: str) -> list[float]:
        """How many times as fast Orbit was in each round, since one round's runs share their noise."""
        pairs = zip(self._values("orbit", figure), self._values(peer, figure), strict=True)
        return [ours / theirs if figure == "per_s" else theirs / ours for ours, theirs in pairs]

    def summary(self) -> dict[str, object]:
        targets = CASES[self.case].targets
        ratios = {peer: {figure: median(self.ratios(peer, figure)) for figure in targets} for peer in self.peers}
        return {"case": self.case, "targets": targets, "ratios": ratios, "runs": self.runs}

    def rows(self) -> Iterator[str]:
        case = CASES[self.case]
        for peer in self.peers:
            for figure, target in case.targets.items():
                ratios = self.ratios(peer, figure)
                ratio = round(median(ratios), 2)
                cells = [
                    f"`{self.case}`",
                    case.title,
                    UNITS[figure],
                    self._median("orbit", figure),
                    f"{peer}: {self._median(peer, figure)}",
                    f"**{ratio:.2f}**",
                    f"{min(ratios):.2f} to {max(ratios):.2f}",
                    f"{target:g}, {'met' if ratio >= target else 'missed'}" if peer == case.peer else "",
                ]
                yield f"| {' | '.join(cells)} |"

    def _values(self, system: str, figure: str) -> list[float]:
        return [run[figure] for run in self.runs[system]]

    def _median(self, system: str, figure: str) -> str:
        return f"{median(self._values(system, figure)):,.{0 if figure == 'per_s' else 2}f}"
