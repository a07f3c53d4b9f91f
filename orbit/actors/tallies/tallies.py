"""The actor that stores the counts of tasks as roll-ups, and answers from them.

The batch that commits an ending also has its count, so a crash neither loses nor repeats one. To keep that cheap, each
queue and handler of the open minute has a small row of its own. When the minute is over, these are added to the
buckets of each span and deleted, in one batch.
"""

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import AlarmFired, Begin, Restore
from orbit.actors.runtime.actor import Alarm
from orbit.actors.tallies.messages import ByName, GetRecent, GetTallies, GetTotals
from orbit.domain.base import grouped
from orbit.domain.tallies import reports
from orbit.domain.tallies.counts import Series
from orbit.domain.tallies.rollups import (
    MINUTE,
    SPANS,
    Figures,
    Line,
    Rollup,
    Rollups,
    by_pair,
    first_start,
    pack,
    unpack,
)
from orbit.store.tables import ROLLUPS
from orbit_sdk.wire.tallies import Span, Tallies

BEGINNING = "beginning"  # The id of the row that tells when counting began
PURGE_EVERY = 60 * MINUTE


class TalliesActor(NamespaceMember):
    writes = (ROLLUPS,)

    def __init__(self, context: NamespaceContext) -> None:
        super().__init__(context)
        self._counts, self._stored = context.counts, self.writer(ROLLUPS)
        self._rollups, self._counted_from = Rollups(()), self.dispatcher.now
        self._alarm = Alarm(self, AlarmFired(), routine=True)

    async def on_restore(self, message: Restore) -> None:
        """A damaged row is left out, since no work depends on it."""
        found = await self.context.records.everything(ROLLUPS)
        self._stored.delete(*(corrupt.key for corrupt in found.corrupt))
        rows = {row.id: row for row in found.records}
        if beginning := rows.pop(BEGINNING, None):
            self._counted_from = beginning.start
        else:
            self._stored.put(Rollup(BEGINNING, None, self._counted_from, pack([])))
        self._rollups = Rollups(rows.values())
        left_open = [row for row in rows.values() if row.span is None]
        for minute, lines in grouped((row.start, line) for row in left_open for line in unpack(row.lines)):
            self._add(minute, list(lines))
        self._stored.delete(*(row.id for row in left_open))
        self.context.records.group_commit.before_seal = self._store

    def on_begin(self, message: Begin) -> None:
        self._purge()

    def on_stop(self) -> None:
        self._alarm.cancel()

    def on_alarm_fired(self, message: AlarmFired) -> None:
        self._counts.open_minute(self.dispatcher.now)  # Or the last minute of an idle namespace would stay for ever.
        self._store()
        self._purge()

    def on_get_tallies(self, message: GetTallies) -> Tallies:
        span, now = message.query.span, self.dispatcher.now
        buckets = self._buckets(span, first_start(span, now))
        return reports.tallies(buckets, message.query, message.token, self._counted_from, now)

    def on_get_recent(self, message: GetRecent) -> dict[str, dict[str, Figures]]:
        now = self.dispatcher.now
        buckets = self._buckets("hour", now - now % MINUTE - (reports.RECENT_MINUTES - 1) * MINUTE)
        totals = by_pair(line for lines in buckets.values() for line in lines)
        by_queue = grouped((queue, (handler, figures)) for (queue, handler), figures in totals.items())
        return {queue: dict(handlers) for queue, handlers in by_queue}

    def on_get_totals(self, message: GetTotals) -> tuple[list[Series], ByName, ByName]:
        counts = self._counts
        return counts.totals(), dict(counts.workflows.counts), dict(counts.skipped_ticks.counts)

    def _buckets(self, span: Span, first: int) -> dict[int, list[Line]]:
        self._store()
        width, minute = SPANS[span][0], self._counts.minute
        buckets = {start: self._rollups.lines(span, start) for start in range(first, self.dispatcher.now + 1, width)}
        if minute >= first:
            buckets[minute - minute % width] += (series.line() for series in self._counts.open.values())
        return buckets

    def _store(self) -> None:
        counts = self._counts
        while counts.closed:
            minute, lines = counts.closed.pop(0)
            self._add(minute, lines)
            self._stored.delete(*(f"open/{row}" for row in range(len(lines))))
        while counts.changed:
            _, series = counts.changed.popitem()
            self._stored.put(Rollup(f"open/{series.row}", None, counts.minute, pack([series.line()])))

    def _purge(self) -> None:
        self._stored.delete(*self._rollups.purge(self.dispatcher.now))
        self._alarm.fire_by(self.dispatcher.now + PURGE_EVERY)

    def _add(self, minute: int, lines: list[Line]) -> None:
        for bucket in self._rollups.add(minute, lines):
            self._stored.put(bucket)
