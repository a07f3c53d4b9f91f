"""What the day-to-day commands share: a client, common options, and errors as one line and an exit code."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import wraps
from typing import Any, TypeVar, get_args

import click
import msgspec

from orbit.cli.common.output import Output, escape, note, print_json
from orbit_sdk import Client, OrbitError, OutcomeError, TaskReconciling, WaitTimeout, codec
from orbit_sdk.client.handles import BlockingHandle
from orbit_sdk.durations import parse_ms
from orbit_sdk.wire.common import MAX_DURATION_MS, Time
from orbit_sdk.wire.tasks import LEVELS

Command = TypeVar("Command", bound=Callable[..., Any])
Decorator = Callable[[Command], Command]

EXIT_CODES = {TaskReconciling: 3, WaitTimeout: 4}


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --json, and calls the command with a `Client` and an `Output` before its own parameters."""

    @json_option
    @wraps(command)
    def run(as_json: bool, **parameters: Any) -> None:
        if parameters.pop("all_items", False):
            parameters["limit"] = None
        try:
            with Client() as client:
                command(client, Output(as_json), **parameters)
        except OrbitError as error:
            raise _failure(error) from None
        except (codec.EncodeError, UnicodeEncodeError):
            raise click.UsageError("An argument is not valid UTF-8.") from None

    return run


def _failure(error: OrbitError) -> click.ClickException:
    message = error.message
    if isinstance(error, OutcomeError) and error.traceback:
        note(error.traceback.rstrip())
    if isinstance(error, TaskReconciling):
        message += f". Find out what happened, then run `orbit tasks resolve {error.id} --outcome ...`."
    failure = click.ClickException(escape(message))
    failure.exit_code = EXIT_CODES.get(type(error), 1)  # type: ignore[misc]
    return failure


def print_result(handle: BlockingHandle[Any], timeout: timedelta | None) -> None:
    print_json(handle.raw_result(timeout))


def print_id_or_result(output: Output, handle: BlockingHandle[Any], wait: bool, timeout: timedelta | None) -> None:
    """For work that was just created. --timeout implies --wait."""
    if wait or timeout is not None:
        note(f"Waiting for {handle.kind.noun} {handle.id}")
        print_result(handle, timeout)
    else:
        output.say({"id": handle.id, "duplicate": handle.duplicate}, handle.id)


class Parsed(click.ParamType[Any]):
    """A parameter read by a function that raises `ValueError` with the cause and the fix."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(escape(str(error)), param, ctx)


def _json(text: str) -> msgspec.Raw:
    data = text.encode()
    try:
        codec.decode(data)
    except codec.DecodeError as error:
        raise ValueError(f"""{error}. Quote JSON for the shell, as in '{{"id": 7}}' or '"some text"'""") from None
    return msgspec.Raw(data.strip())


def _arguments(text: str) -> dict[str, msgspec.Raw]:
    if not bytes(data := _json(text)).startswith(b"{"):
        raise ValueError("""give an object from the names of parameters to their values, as in '{"cents": 500}'""")
    return msgspec.json.decode(data, type=dict[str, msgspec.Raw])


def _duration(text: str) -> timedelta:
    if (milliseconds := parse_ms(text)) > MAX_DURATION_MS:
        raise ValueError(f"{text} is over the limit of 100 years")
    return timedelta(milliseconds=milliseconds)


def _time(text: str) -> datetime:
    try:
        return msgspec.convert(text, Time)
    except msgspec.ValidationError:
        raise ValueError(f"{text!r} is not a time with a zone, such as 2030-01-31T09:00:00Z") from None


def _priority(text: str) -> int | str:
    try:
        return text.upper() if text.upper() in LEVELS else int(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a whole number or one of {', '.join(LEVELS)}") from None


def limit_of(number: Callable[[str], float]) -> Parsed:
    """A number, or "none" for no limit."""

    def parse(text: str) -> float | None:
        if text.lower() == "none":
            return None
        try:
            codec.encode(value := number(text))
        except ValueError:
            raise ValueError(f'{text!r} is not a valid limit: give one as --help shows, or "none" to lift it') from None
        return value

    return Parsed("limit", parse)


JSON = Parsed("json", _json)
DURATION = Parsed("duration", _duration)
PRIORITY = Parsed("priority", _priority)
TIME = Parsed("time", _time)

arguments_option = click.option(
    "--arguments", type=Parsed("json", _arguments), help="Parameters by name, as a JSON object."
)


class OneOf(click.Choice[str]):
    """The values of a `Literal`, typed in either case."""

    def __init__(self, literal: object) -> None:
        super().__init__(get_args(literal))

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return super().convert(value.upper(), param, ctx)


def typed_only(settings: dict[str, Any]) -> dict[str, Any]:
    """The options that were typed, which tells "none" from an option that was left out."""
    source = click.get_current_context().get_parameter_source
    return {name: value for name, value in settings.items() if source(name) is click.core.ParameterSource.COMMANDLINE}


def options(*decorators: Decorator[Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def paging(default: int = 20) -> Callable[[Command], Command]:
    return options(
        click.option("--limit", type=click.IntRange(1), default=default, show_default=True, help="How many to list."),
        click.option("--all", "all_items", is_flag=True, help="List them all."),
    )


concurrency_option = click.option("--max-concurrency", type=limit_of(int), help='Tasks running at once, or "none".')
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
reason_option = click.option("--reason", help="Why, for the audit.")
key_option = click.option("--idempotency-key", help="A repeat with the same key does nothing new.")
timeout_option = click.option("--timeout", type=DURATION, help="Stop waiting after this long, such as 30s.")
wait_options = options(click.option("--wait", is_flag=True, help="Wait for the result, and print it."), timeout_option)
scan_options = options(
    click.option("--failure-group", metavar="GROUP", help="Only the open failures of a group from `orbit failures`."),
    click.option("--text", help="Only those with this text in their input or error. It scans, so limit the time."),
)
created_options = options(
    click.option("--created-after", type=TIME, help="Such as 2030-01-31T09:00:00Z."),
    click.option("--created-before", type=TIME),
)
