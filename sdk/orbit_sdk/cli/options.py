"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from orbit_sdk.logs import LogFormat, LogLevel

F = TypeVar("F", bound=Callable[..., Any])


def log_options(command: F) -> F:
    levels, formats = click.Choice(get_args(LogLevel), case_sensitive=False), click.Choice(get_args(LogFormat))
    command = click.option("--log-level", type=levels, default="info", show_default=True)(command)
    return click.option("--log-format", type=formats, default="text", show_default=True)(command)
