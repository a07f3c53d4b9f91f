"""Drives the generators that `@app.middleware` registers."""

from collections.abc import Generator
from typing import Any

from orbit_sdk.handlers.callables import label_of
from orbit_sdk.handlers.context import Middleware, TaskContext

Entered = Generator[Any, Any, Any]


def enter(middleware: Middleware, task: TaskContext) -> Entered:
    generator = middleware(task)
    try:
        next(generator)
    except StopIteration:
        raise RuntimeError(f"The middleware {label_of(middleware)} returned before its yield") from None
    return generator


def leave(generator: Entered, result: object, error: BaseException | None) -> BaseException | None:
    """Gives its `yield` the result or the error. Returns what it raises, if that is something else."""
    frames = None if error is None else error.__traceback__
    try:
        generator.send(result) if error is None else generator.throw(error)
        generator.close()
        return RuntimeError(f"The middleware {label_of(generator)} yields more than once")
    except StopIteration:
        return None
    except BaseException as raised:
        return None if raised is error else raised
    finally:
        if error is not None:
            error.__traceback__ = frames
