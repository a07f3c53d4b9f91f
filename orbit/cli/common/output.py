"""Prints what a node returned, as tables or JSON. Users' text never reaches the terminal as control characters."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from operator import attrgetter
from typing import Any

import click
import msgspec
from rich.cells import cell_len

from orbit_sdk.wire.common import Explanation, Failure, InterventionView

MAX_CELL_CHARACTERS = 80

Columns = Mapping[str, str | Callable[[Any], object]]

_NON_ASCII = re.compile(r"[^\x00-\x7e]")


def escape(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def escape_lines(text: str) -> str:
    return "\n".join(map(escape, text.split("\n")))


def as_text(value: object) -> str:
    """One line, for people."""
    match value:
        case None | ():
            return "-"
        case bool():
            return "yes" if value else "no"
        case datetime():
            return value.isoformat(timespec="seconds").replace("+00:00", "Z")
        case Failure() if value.message.startswith(f"{value.type} at "):
            return escape(value.message)
        case Failure():
            return escape(f"{value.type or value.code}: {value.message}")
        case msgspec.Raw():
            return escape(msgspec.json.format(bytes(value), indent=0).decode())
        case msgspec.Struct():
            return as_text(msgspec.structs.asdict(value))
        case dict():
            return " ".join(f"{escape(name)}={_grouped(item)}" for name, item in value.items())
        case tuple() | list():
            return ", ".join(map(as_text, value))
    return escape(str(value))


def _grouped(value: object) -> str:
    return f"({as_text(value)})" if isinstance(value, msgspec.Struct | dict) else as_text(value)


def print_json(value: object, indent: int = 2) -> None:
    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    click.echo(_NON_ASCII.sub(lambda c: c[0] if c[0].isprintable() else json.dumps(c[0])[1:-1], text))


def note(text: str) -> None:
    """Goes to standard error, so that pipes get only the data."""
    click.echo(escape_lines(text), err=True)


class Output:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json

    def say(self, value: object, line: str) -> None:
        """`value` for programs, or `line` for people."""
        if self.as_json:
            print_json(value)
        else:
            click.echo(escape(line))

    def record(self, view: msgspec.Struct | dict[str, Any]) -> None:
        if self.as_json:
            print_json(view)
            return
        fields = view if isinstance(view, dict) else msgspec.structs.asdict(view)
        print_rows([[name, as_text(value)] for name, value in fields.items()])
        if isinstance(error := fields.get("error"), Failure) and error.traceback:
            click.echo("\n" + escape_lines(error.traceback.rstrip()))

    def table(self, items: Iterable[object], columns: Columns, limit: int | None = None) -> None:
        """A column is an attribute's name or a function of the item."""
        listed = list(items)
        if self.as_json:
            print_json(listed)
        elif listed:
            getters = [attrgetter(column) if isinstance(column, str) else column for column in columns.values()]
            print_rows([list(columns), *([_truncate(as_text(get(item))) for get in getters] for item in listed)])
        else:
            note("None found.")
        if len(listed) == limit:
            note(f"Stopped at {limit}. For any others, raise --limit or pass --all.")

    def explanation(self, explanation: Explanation) -> None:
        self.say(explanation, explanation.summary)
        for cause in [] if self.as_json else explanation.causes:
            click.echo(escape(f"- {cause.code}: {cause.message}"))
            if cause.task_ids:
                click.echo(f"  Tasks: {as_text(cause.task_ids)}")
            if cause.fix:
                click.echo(f"  Fix: {escape(cause.fix)}")


def _truncate(text: str) -> str:
    return text if len(text) <= MAX_CELL_CHARACTERS else text[: MAX_CELL_CHARACTERS - 3] + "..."


def print_rows(rows: list[list[str]]) -> None:
    widths = [max(map(cell_len, column)) for column in list(zip(*rows, strict=True))[:-1]]
    for *cells, last in rows:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        click.echo("  ".join((*padded, last)))


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function that advances a bar on standard error. Only a terminal shows it."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bars:
        bar = bars.add_task(description, total=total)
        yield lambda count: bars.advance(bar, count)


def dismissed(dismissal: InterventionView | None) -> str:
    """The first dismissal stands, so this may name a colleague."""
    assert dismissal is not None
    return escape(f"dismissed by {dismissal.by}" + (f" ({dismissal.reason})" if dismissal.reason else ""))
