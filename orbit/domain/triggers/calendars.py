"""When a schedule's ticks fall. Preview, live firing, catch-up and backfill all step through `Calendar.after`."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from itertools import islice
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Struct

from orbit.domain.base import MILLISECOND, SECOND, Refused, to_datetime, to_micros
from orbit_sdk.wire.schedules import MAX_TICKS, Timing

ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
RANGES = "minute 0-59, hour 0-23, day of month 1-31, month 1-12 or JAN-DEC, day of week 0-7 or SUN-SAT"
END_OF_TIME = to_micros(datetime(3999, 1, 1, tzinfo=UTC), "")
_MINUTE = timedelta(minutes=1)
# cronsim reads SUN as 0, which would make SAT-SUN run backwards.
_UP_TO_SUNDAY = re.compile(r"(MON|TUE|WED|THU|FRI|SAT)-SUN", re.IGNORECASE)
_SEARCH_YEARS = 50  # As far as cronsim looks for a date


class Calendar(Struct, frozen=True):
    """Every multiple of `interval`, or if that is 0 the times of `cron` in `zone`."""

    interval: int
    cron: str = ""
    zone: str = ""

    def after(self, time: int) -> int | None:
        if self.interval:
            tick = time - time % self.interval + self.interval
            return tick if tick < END_OF_TIME else None
        return _cron_after(self.cron, self.zone, time - time % SECOND)

    def require_next(self, now: int) -> int:
        if (tick := self.after(now)) is None:
            reason = f"the clocks of {self.zone} skip all of its times: choose another hour, or a fixed minute and hour"
            raise Refused("INVALID_ARGUMENT", f"`cron` {self.cron!r} never fires, since {reason}")
        return tick

    def between(self, first: int, last: int) -> Iterator[int]:
        """The ticks from `first` through `last`."""
        tick = self.after(first - 1)
        while tick is not None and tick <= last:
            yield tick
            tick = self.after(tick)

    def latest(self, first: int, last: int, count: int) -> list[int]:
        """The last `count` of them. It looks back only as far as it must, so a long outage costs no more."""
        reach = self.interval * count or 60 * SECOND
        while True:
            ticks = list(self.between(max(first, last - reach), last))
            if len(ticks) >= count or last - reach <= first:
                return ticks[-count:]
            reach *= 2

    def count(self, first: int, last: int) -> int | None:
        """How many there are, or None if counting would take long."""
        if self.interval:
            return last // self.interval - (first - 1) // self.interval
        return _cron_count(self, first, last)


def calendar_of(timing: Timing) -> Calendar:
    if (timing.cron is None) == (timing.interval_ms is None):
        raise Refused("INVALID_ARGUMENT", "give `cron` or `interval_ms`, and not both")
    zone = zone_named(timing.timezone)
    if zone is None:
        raise Refused("INVALID_ARGUMENT", f"`timezone` {timing.timezone!r} is unknown: use a name like Europe/Helsinki")
    if timing.interval_ms is None:
        return Calendar(0, _checked(timing.cron or ""), zone)
    if zone != "UTC":
        raise Refused("INVALID_ARGUMENT", "`timezone` has no effect on `interval_ms`: use `cron` for local times")
    return Calendar(timing.interval_ms * MILLISECOND)


def zone_named(name: str) -> str | None:
    """The proper spelling of a name in any letter case."""
    return name if name == "UTC" else _zones().get(name.lower())


@cache
def _zones() -> dict[str, str]:
    # "localtime" would mean something else on each node.
    return {name.lower(): name for name in available_timezones() if name != "localtime"}


@lru_cache(maxsize=1 << 14)
def _checked(cron: str) -> str:
    fields = ALIASES.get(cron.strip().lower(), cron).split()
    if len(fields) != 5:
        raise Refused(
            "INVALID_ARGUMENT",
            f"`cron` {cron!r} must be five fields ({RANGES}) or one of {', '.join(ALIASES)}: "
            "for seconds, use `interval_ms`",
        )
    fields[4] = _UP_TO_SUNDAY.sub(r"\1-7", fields[4])
    expression = " ".join(fields)
    try:
        next(CronSim(expression, datetime(2000, 1, 1)))
    except CronSimError as error:
        reason = f"{str(error).lower()}: use {RANGES}, and a day that the month has"
        raise Refused("INVALID_ARGUMENT", f"`cron` {cron!r} has a {reason}") from None
    except StopIteration:
        raise Refused("INVALID_ARGUMENT", f"`cron` {cron!r} matches no date: change its day fields") from None
    return expression


@lru_cache(maxsize=1 << 10)
def _cron_count(calendar: Calendar, first: int, last: int) -> int | None:
    """After an outage, many schedules ask the same."""
    found = len(list(islice(calendar.between(first, last), MAX_TICKS + 1)))
    return found if found <= MAX_TICKS else None


@lru_cache(maxsize=1 << 16)
def _cron_after(cron: str, zone_name: str, time: int) -> int | None:
    """cronsim sees only the wall clock: given a zone, its answer around a clock change depends on where it began."""
    zone, after = ZoneInfo(zone_name), to_datetime(time)
    minute, hour = cron.split()[:2]
    fixed = not minute.startswith("*") and not hour.startswith("*")
    start = after.astimezone(zone).replace(tzinfo=None)
    first, second = _readings(start, zone)
    best = None
    # While the clock is about to go back, earlier wall times are still to come again.
    for wall in CronSim(cron, start - (second - first)):
        if wall.year > start.year + _SEARCH_YEARS:  # The clock skips every one of its times.
            break
        instants = _instants(wall, zone, fixed)
        for instant in instants:
            if instant > after and (best is None or instant < best):
                best = instant
        if instants and instants[0] > after:
            break
    return None if best is None or best >= to_datetime(END_OF_TIME) else to_micros(best, "cron")


def _instants(wall: datetime, zone: ZoneInfo, fixed: bool) -> tuple[datetime, ...]:
    """Debian's rule: a fixed-time job runs once, whether its time is skipped or repeated. Others follow the clock."""
    first, second = _readings(wall, zone)
    if not fixed:
        return (first, second) if first <= second else ()
    while first > second:
        wall += _MINUTE
        first, second = _readings(wall, zone)
    return (first,)


def _readings(wall: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """By the offsets before and after a clock change: in order if `wall` is repeated, reversed if it is skipped."""
    return wall.replace(tzinfo=zone, fold=0).astimezone(UTC), wall.replace(tzinfo=zone, fold=1).astimezone(UTC)
