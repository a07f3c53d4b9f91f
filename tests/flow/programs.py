"""Workflow functions as text, so that they have no source file, and can also be run as plain Python."""

import re
from dataclasses import dataclass
from textwrap import dedent, indent

from orbit_sdk import App

app = App()


@dataclass
class Sale:
    cents: int
    coupon: str | None
    extra: dict[str, int]


@app.task
def echo(value):
    return value


PRELUDE = """
import collections, contextlib, copy, dataclasses, functools, io, itertools, json, logging, operator, os, random
import threading, types, uuid
from contextlib import ExitStack, contextmanager, suppress
import msgspec, pydantic
RATE = 1
LIMITS = {"fee": 1}
"""


def function_of(body):
    """In the body, `big` and `huge` are conditions, and `step(name, value)` is a task that returns its input."""
    start = "big, huge = sale.cents > 100, sale.cents > 1000\nstep = lambda name, value=0: w.task(name, echo, value)\n"
    names = {"echo": echo, "Sale": Sale, "__name__": __name__}
    exec(f"{PRELUDE}\ndef function(w, sale: Sale):\n{indent(start + dedent(body), '    ')}", names)
    return names["function"]


def workflow_of(body, name="function"):
    return App().workflow(function_of(body), name=name)


class PlainFlow:
    """Runs each step at once."""

    def __init__(self):
        self.ran = {}

    def task(self, name, handler, value):
        self.ran[name] = value
        return handler(value)

    def first(self, *values):
        return values[0]


def run_as_python(body, sale):
    """The result, and each step's input."""
    plain = re.sub(r"with w\.when\((\w+)\):", r"if \1:", body).replace("with w.otherwise():", "else:")
    flow = PlainFlow()
    return function_of(plain)(flow, sale), flow.ran
