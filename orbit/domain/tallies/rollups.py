"""Roll-ups: the figures of each queue and handler, added up in buckets of time, and bounded in number and size."""

from collections.abc import Container, Iterable, Sized
from typing import NamedTuple, Protocol

import msgspec

from orbit.domain.base import SECOND, Record, grouped
from orbit_sdk.wire.tallies import Span

MINUTE = 60 * SECOND
# For each span, the width of its buckets and how many it has before the one that is filling.
SPANS: dict[Span, tuple[int, int]] = {"hour": (MINUTE, 60), "day": (15 * MINUTE, 96), "week": (120 * MINUTE, 84)}
MOST_NAMED = 200
OTHER = ""  # No queue or handler can have this name.

Pair = tuple[str, str]  # A queue and a handler


class Figures(NamedTuple):
    """Times are in microseconds. They are stored by position."""

    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    retried: int = 0
    attempts: int = 0
    waited: int = 0
    ran: int = 0


Line = tuple[Pair, tuple[int, ...]]  # With its `Figures` as a plain tuple, which is much quicker to make

pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder(list[Line]).decode


class Rollup(Record, frozen=True):
    """One bucket of a `span`, or with none, one line of the open minute. `lines` stay packed to save memory."""

    span: Span | None
    start: int
    lines: bytes


class Pairs(Container[Pair], Sized, Protocol):
    """Those that have a line already."""


def name_for(pair: Pair, known: Pairs, most: int = MOST_NAMED) -> Pair:
    """Past `most` pairs, a handler loses its name. Past as many again, so does its queue."""
    if pair in known or len(known) < most:
        return pair
    unnamed = pair[0], OTHER
    return unnamed if unnamed in known or len(known) < 2 * most else (OTHER, OTHER)


def total(figures: Iterable[tuple[int, ...]]) -> Figures:
    return Figures(*map(sum, zip(*figures, strict=True)))


def by_pair(lines: Iterable[Line]) -> dict[Pair, Figures]:
    return {pair: total(figures) for pair, figures in grouped(lines)}


def first_start(span: Span, now: int) -> int:
    width, count = SPANS[span]
    return now - now % width - count * width


class Rollups:
    """The buckets of every span, without the open minute."""

    def __init__(self, stored: Iterable[Rollup]) -> None:
        self._buckets = {(each.span, each.start): each for each in stored if each.span}

    def add(self, minute: int, lines: list[Line]) -> list[Rollup]:
        """Gives the buckets that have changed."""
        changed = list[Rollup]()
        for span, (width, _) in SPANS.items():
            start = minute - minute % width
            merged = dict(self.lines(span, start))
            for pair, figures in lines:
                name = name_for(pair, merged)
                merged[name] = total([merged[name], figures]) if name in merged else figures
            changed.append(Rollup(f"{span}/{start}", span, start, pack(list(merged.items()))))
            self._buckets[span, start] = changed[-1]
        return changed

    def lines(self, span: Span, start: int) -> list[Line]:
        bucket = self._buckets.get((span, start))
        return unpack(bucket.lines) if bucket else []

    def purge(self, now: int) -> list[str]:
        """Gives the ids of the buckets that have left their span."""
        old = [(span, start) for span, start in self._buckets if start < first_start(span, now)]
        return [self._buckets.pop(key).id for key in old]
