"""Command-line flags that work with one dash or two."""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import click

CONTEXT_SETTINGS = {"help_option_names": ["-h", "-help", "--help"], "show_default": True}
UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000}
PART = r"([0-9]{1,12}(?:\.[0-9]{1,12})?)(ms|s|m|h)"


class Milliseconds(click.ParamType[int]):
    """A duration such as 250ms, 1.5s or 1m30s. It is never rounded, since a report repeats it as a fact."""

    name = "duration"

    def __init__(self, least: str, most: str) -> None:
        self.least, self.most = least, most

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not re.fullmatch(f"0|({PART})+", value):
            self.fail(f"{value!r} is not a duration like 250ms, 5s or 2m.", param, ctx)
        total = _exact_ms(value)
        if total.denominator != 1:
            self.fail(f"{value} is not a whole number of milliseconds.", param, ctx)
        if not _exact_ms(self.least) <= total <= _exact_ms(self.most):
            self.fail(f"{value} is not in the range {self.least} to {self.most}.", param, ctx)
        return int(total)


class MillisecondsList(click.ParamType[tuple[int, ...]]):
    name = "durations"

    def __init__(self, each: Milliseconds, most: int) -> None:
        self.each, self.most = each, most

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, ...]:
        parts = value.split(",")
        if len(parts) > self.most:
            self.fail(f"give 1 to {self.most} values, not {len(parts)}.", param, ctx)
        return tuple(self.each.convert(part.strip(), param, ctx) for part in parts)


def _exact_ms(text: str) -> Fraction:
    return sum((Fraction(number) * UNIT_MS[unit] for number, unit in re.findall(PART, text)), Fraction())


def flag(name: str, kind: click.ParamType[Any], default: object, help: str, **settings: Any) -> Callable[[Any], Any]:
    """A duration's parameter gets the suffix `_ms`."""
    parameter = name.replace("-", "_") + ("_ms" if isinstance(kind, Milliseconds | MillisecondsList) else "")
    return click.option(f"-{name}", f"--{name}", parameter, type=kind, default=default, help=help, **settings)


url_flag = flag("url", click.STRING, None, "The node.", show_default="ORBIT_URL, or the credentials file")
queue_flag = flag("queue", click.STRING, None, "The queue.", show_default="ORBIT_QUEUE_ID, or the credentials file")
