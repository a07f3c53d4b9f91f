"""The counters that actors add to as work ends. `Counts.count_task` runs for every task, so it does little."""

from bisect import bisect_left
from collections import Counter
from operator import add

from orbit.domain.base import MILLISECOND
from orbit.domain.tallies.rollups import MINUTE, OTHER, Line, Pair, name_for
from orbit.domain.tasks.records import DRIVE, Task

# The upper bounds of the histograms' buckets. One more bucket takes the rest.
BOUNDS = [ms * MILLISECOND for ms in (5, 25, 100, 250, 1000, 2500, 10_000, 30_000, 60_000, 300_000, 900_000, 3_600_000)]
MOST_LABELS = 100


class Series:
    """The counters of one queue and handler. `row` numbers it within its minute."""

    __slots__ = ("others", "pair", "ran", "row", "runs", "succeeded", "total", "waited", "waits")

    def __init__(self, pair: Pair, row: int = 0, total: Pair = (OTHER, OTHER)) -> None:
        self.pair, self.row, self.total = pair, row, total
        self.succeeded = self.waited = self.ran = 0
        self.others = {"FAILED": 0, "CANCELLED": 0, "QUEUED": 0, "RECONCILING": 0}
        self.waits, self.runs = [0] * (len(BOUNDS) + 1), [0] * (len(BOUNDS) + 1)

    def line(self) -> Line:
        others = self.others
        failed, cancelled, retried = others["FAILED"], others["CANCELLED"], others["QUEUED"]
        return self.pair, (self.succeeded, failed, cancelled, retried, sum(self.runs), self.waited, self.ran)

    def absorb(self, other: "Series") -> None:
        self.succeeded += other.succeeded
        self.waited += other.waited
        self.ran += other.ran
        self.others = {state: count + other.others[state] for state, count in self.others.items()}
        self.waits, self.runs = list(map(add, self.waits, other.waits)), list(map(add, self.runs, other.runs))


class NamedCounter:
    """Counts by name and kind. Names past the first `MOST_LABELS` are counted together."""

    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self._names: set[str] = set()

    def add(self, name: str, kind: str, count: int = 1) -> None:
        if len(self._names) < MOST_LABELS:
            self._names.add(name)
        self.counts[name if name in self._names else OTHER, kind] += count


class Counts:
    """Tasks are counted in the open minute. `tallies` stores what is `changed` or `closed` before each commit."""

    def __init__(self) -> None:
        self.minute = 0
        self.open: dict[Pair, Series] = {}
        self.changed: dict[Pair, Series] = {}
        self.closed: list[tuple[int, list[Line]]] = []
        self.workflows = NamedCounter()  # By definition and final state
        self.skipped_ticks = NamedCounter()  # By schedule and reason
        self._closes_at = 0
        self._totals: dict[Pair, Series] = {}  # Of the closed minutes since the namespace was loaded

    def count_task(self, before: Task, after: Task, now: int) -> None:
        """For a change from an unfinished state to any but RUNNING."""
        spec = after.spec
        if spec.origin.step == DRIVE:
            return
        if now >= self._closes_at:
            self.open_minute(now)
        series = self.changed.get((spec.queue, spec.handler)) or self._change((spec.queue, spec.handler))
        if before.state == "RUNNING":
            if (attempt := after.attempt) is not None:
                started_at = attempt.authorized_at
                waited, ran = started_at - before.due_at, now - started_at
                series.waited += waited
                series.ran += ran
                series.waits[bisect_left(BOUNDS, waited)] += 1
                series.runs[bisect_left(BOUNDS, ran)] += 1
            elif after.state == "QUEUED":  # It was given back, and its handler was never called.
                return
        if after.state == "SUCCEEDED":
            series.succeeded += 1
        else:
            series.others[after.state] += 1

    def totals(self) -> list[Series]:
        """A copy of all that has been counted since the namespace was loaded. No count moves to another name."""
        totals = {pair: Series(pair) for pair in self._totals}
        for pair, series in self._totals.items():
            totals[pair].absorb(series)
        for series in self.open.values():
            totals[series.total].absorb(series)
        return list(totals.values())

    def _change(self, pair: Pair) -> Series:
        series = self.open.get(pair) or self.open.get(name := name_for(pair, self.open))
        if series is None:
            total = name_for(name, self._totals, MOST_LABELS)
            self._totals.setdefault(total, Series(total))
            series = self.open[name] = Series(name, len(self.open), total)
        self.changed[series.pair] = series
        return series

    def open_minute(self, now: int) -> None:
        """Closes the one that is open, even if it is the same."""
        if self.open:
            self.closed.append((self.minute, [series.line() for series in self.open.values()]))
        for series in self.open.values():
            self._totals[series.total].absorb(series)
        self.open, self.changed = {}, {}
        self.minute = now - now % MINUTE
        self._closes_at = self.minute + MINUTE
