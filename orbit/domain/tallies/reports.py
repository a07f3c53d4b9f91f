"""What the roll-ups tell: the tallies of a span, and which handlers are failing."""

import shlex
from collections.abc import Iterator, Mapping

from orbit.domain.access import Token
from orbit.domain.base import MILLISECOND, to_datetime
from orbit.domain.tallies.rollups import OTHER, SPANS, Figures, Line, Pair, by_pair, total
from orbit_sdk.wire.common import Cause
from orbit_sdk.wire.tallies import BucketTally, HandlerTally, Tallies, TalliesQuery, Tally

RECENT_MINUTES = 5
FEWEST_FAILURES = 3


def tallies(buckets: dict[int, list[Line]], query: TalliesQuery, token: Token, counted_from: int, now: int) -> Tallies:
    def is_chosen(pair: Pair) -> bool:
        return token.allows(pair[0]) and query.queue_id in (None, pair[0]) and query.handler in (None, pair[1])

    def may_hide_some(pair: Pair) -> bool:
        in_reach = pair[0] == OTHER or (token.allows(pair[0]) and query.queue_id in (None, pair[0]))
        return pair[1] == OTHER and in_reach

    pairs = {pair for lines in buckets.values() for pair, _ in lines}
    chosen = set(filter(is_chosen, pairs))
    totals = by_pair(line for lines in buckets.values() for line in lines if line[0] in chosen)
    return Tallies(
        to_datetime(min(buckets)),
        to_datetime(now),
        to_datetime(counted_from),
        SPANS[query.span][0] // MILLISECOND,
        any(map(may_hide_some, pairs - chosen)),
        Tally(*_shown(total(totals.values()))),
        [
            BucketTally(*_shown(total(figures for pair, figures in lines if pair in chosen)), to_datetime(start))
            for start, lines in buckets.items()
        ],
        [HandlerTally(*_shown(totals[pair]), pair[0] or None, pair[1] or None) for pair in sorted(chosen)],
    )


def failing(queue: str, recent: Mapping[str, Figures]) -> Iterator[Cause]:
    """A handler is failing while it has lately failed at least as often as it has succeeded."""
    for handler, figures in sorted(recent.items()):
        failures = figures.failed + figures.retried
        if failures >= max(FEWEST_FAILURES, figures.succeeded):
            which = "its other handlers" if handler == OTHER else f"handler {handler!r}"
            message = (
                f"in the last {RECENT_MINUTES} minutes, {figures.failed} task(s) of {which} failed, "
                f"{figures.retried} attempt(s) had to be retried, and {figures.succeeded} task(s) succeeded"
            )
            state = "FAILED" if figures.failed else "QUEUED"
            command = f"orbit tasks list --queue={shlex.quote(queue)} --state {state}"
            yield Cause("FAILING", message, f"read the errors, as with `{command}`, and mend their cause")


def _shown(figures: Figures) -> tuple[int, int, int, int, int, float, float]:
    succeeded, failed, cancelled, retried, attempts, waited, ran = figures
    return succeeded, failed, cancelled, retried, attempts, waited / MILLISECOND, ran / MILLISECOND
