"""`orbit tasks submit`, for one task or a JSON Lines file."""

import secrets
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, TextIO

import click
import msgspec
from msgspec import Raw
from msgspec.structs import replace

from orbit.cli.common.options import (
    DURATION,
    JSON,
    PRIORITY,
    TIME,
    OneOf,
    arguments_option,
    key_option,
    print_id_or_result,
    wait_options,
    with_client,
)
from orbit.cli.common.output import Output, escape, note, print_json, progress
from orbit.domain.base import Origin, Refused
from orbit.domain.tasks import admission
from orbit_sdk import Client, OrbitError
from orbit_sdk.client.requests import complete, encode_input, task_prefix
from orbit_sdk.handlers.parameters import OMITTED
from orbit_sdk.wire.common import MAX_BATCH
from orbit_sdk.wire.tasks import Safety, SubmitTask

ERRORS_SHOWN = 10
# Errors that concern only their own line. Any other would refuse every later line too, so submitting stops.
LINE_ERRORS = ("INVALID_ARGUMENT", "CONFLICT", "TOO_LARGE")


@click.command()
@click.argument("handler", required=False)
@click.argument("input", type=JSON, required=False)
@click.option(
    "--file", "-f", type=click.File(encoding="utf-8-sig"), help='A JSON Lines file, or "-" for standard input.'
)
@arguments_option
@click.option("--queue", help="By default, the one in your credentials.")
@click.option("--version", type=click.IntRange(1), help="The handler's version.")
@click.option("--priority", type=PRIORITY, help="LOW, NORMAL, HIGH, CRITICAL or a number.")
@click.option("--safety", type=OneOf(Safety), help="By default the handler's own. It cannot be less safe than that.")
@click.option("--max-attempts", type=click.IntRange(1))
@click.option("--attempt-timeout", type=DURATION)
@click.option("--total-timeout", type=DURATION)
@click.option("--backoff", type=DURATION, help="The wait before the first retry.")
@click.option("--delay", type=DURATION, help="Start no sooner than this from now, such as 10m.")
@click.option("--available-at", type=TIME, help="Start no sooner than this, such as 2030-01-31T09:00:00Z.")
@click.option("--start-by", type=TIME, help="Fail unrun if it has not started by then.")
@click.option("--business-key")
@click.option("--mutex-key")
@click.option("--fairness-key")
@click.option("--debounce-key", help="Replace the input and time of a waiting task that has this key.")
@click.option("--debounce-max-wait", type=DURATION, help="The longest that debouncing may put the task off.")
@key_option
@wait_options
@with_client
def submit(
    client: Client,
    output: Output,
    handler: str | None,
    input: Raw | None,
    file: TextIO | None,
    idempotency_key: str | None,
    wait: bool,
    timeout: timedelta | None,
    **options: Any,
) -> None:
    """Submit a task, or one for each line of a file. Prints the ids.

    \b
    orbit tasks submit thumbnail '{"path": "a.png"}' --wait
    orbit tasks submit mail '"a@example.com"' --arguments '{"subject": "Hi"}'
    orbit tasks submit thumbnail --file images.jsonl   # each line is an input
    orbit tasks submit --file tasks.jsonl              # {"handler": ..., "input": ...}

    The whole file is checked before anything is sent. Line N gets the idempotency key KEY-N, so a second run with the
    same --idempotency-key submits only what is missing.
    """
    template = None if handler is None else _template(handler, client.queue_id, options)
    if file is not None:
        if input is not None or wait or timeout is not None:
            raise click.UsageError("--file does not go with INPUT, --wait or --timeout.")
        if handler is None and any(value is not None for name, value in options.items() if name != "queue"):
            raise click.UsageError("Task options need a HANDLER. Without one, put them in each line of the file.")
        run_key = idempotency_key or f"file-{secrets.token_hex(12)}"
        tasks = _read_tasks(file, template, options["queue"] or client.queue_id, run_key)
        _submit_all(client, output, tasks, run_key)
    elif handler is None:
        raise click.UsageError("Give a HANDLER, or --file.")
    else:
        handle = client.submit(handler, OMITTED if input is None else input, idempotency_key=idempotency_key, **options)
        print_id_or_result(output, handle, wait, timeout)


def _template(handler: str, queue_id: str, options: dict[str, Any]) -> SubmitTask:
    try:
        request = complete(task_prefix(handler, queue_id, options), encode_input(handler, OMITTED, options), "-")
        return _checked(replace(msgspec.json.decode(request, type=SubmitTask), idempotency_key=None))
    except (ValueError, Refused) as error:
        raise click.UsageError(escape(str(error))) from None


def _checked(task: SubmitTask) -> SubmitTask:
    """Checks the task by the node's own rules, before anything is sent."""
    admission.admit(task, Origin("caller", ""), "", 0)
    return task


def _read_tasks(file: TextIO, template: SubmitTask | None, queue_id: str, run_key: str) -> dict[int, SubmitTask]:
    """The tasks by line number. Blank lines are skipped."""
    tasks: dict[int, SubmitTask] = {}
    first_use: dict[str, int] = {}
    errors: dict[int, str] = {}
    try:
        with progress("Checking") as advance:
            for number, line in enumerate(file, 1):
                if line.isspace():
                    continue
                try:
                    task = _parse(line.strip().encode(), template, queue_id)
                    key = task.idempotency_key or f"{run_key}-{number}"
                    tasks[number] = _checked(replace(task, idempotency_key=key))
                    if tasks[first_use.setdefault(key, number)] != tasks[number]:
                        errors[number] = f"line {first_use[key]} has the same `idempotency_key` and other content"
                except (ValueError, RecursionError, Refused) as error:
                    errors[number] = str(error)
                advance(1)
    except UnicodeDecodeError:
        raise click.ClickException("The file is not UTF-8, so nothing was sent: save it as UTF-8.") from None
    if errors:
        _note_errors(errors.items())
        form = "one JSON input" if template else 'one task, as {"handler": ..., "input": ...} (or name a HANDLER)'
        raise click.ClickException(
            f"{len(errors):,} bad line(s), so nothing was sent. Each line must be {form}: no comments, NaN or "
            "trailing commas. `jq -c '.[]'` turns a JSON array into lines."
        )
    if not tasks:
        raise click.ClickException("The file is empty, so nothing was sent.")
    return tasks


def _parse(line: bytes, template: SubmitTask | None, queue_id: str) -> SubmitTask:
    if template is not None:
        return replace(template, input=Raw(line))
    fields = msgspec.json.decode(line, type=dict[str, Raw])
    task = msgspec.json.decode(line, type=SubmitTask)
    return task if "queue_id" in fields else replace(task, queue_id=queue_id)


def _submit_all(client: Client, output: Output, tasks: dict[int, SubmitTask], run_key: str) -> None:
    numbers = list(tasks)
    rows: list[dict[str, Any]] = []
    errors: dict[int, str] = {}
    try:
        with progress("Submitting", len(numbers)) as advance:
            for start in range(0, len(numbers), MAX_BATCH):
                batch = numbers[start : start + MAX_BATCH]
                answers = client.submit_batch(tasks[number] for number in batch)
                for number, answer in zip(batch, answers, strict=True):
                    if isinstance(answer, OrbitError):
                        errors[number] = answer.message
                        rows.append({"line": number, "error": {"code": answer.code, "message": answer.message}})
                    else:
                        rows.append({"line": number, "id": answer.id, "duplicate": answer.duplicate})
                advance(len(batch))
                if all(isinstance(item, OrbitError) and item.code not in LINE_ERRORS for item in answers):
                    break
    except KeyboardInterrupt:
        note("Interrupted.")
    accepted = [row for row in rows if "id" in row]
    if output.as_json:
        print_json(rows)
    elif accepted:
        click.echo("\n".join(row["id"] for row in accepted))
    _note_errors(errors.items())
    duplicates = sum(row["duplicate"] for row in accepted)
    summary = f"Submitted {len(accepted) - duplicates:,} of {len(tasks):,} task(s)"
    summary += f"; {duplicates:,} already existed." if duplicates else "."
    if len(accepted) < len(tasks):
        raise click.ClickException(escape(f"{summary} For the rest, run it again with --idempotency-key {run_key}"))
    note(summary)


def _note_errors(errors: Iterable[tuple[int, str]]) -> None:
    """Each cause once, with the first line that has it."""
    lines_by_cause: dict[str, list[int]] = {}
    for number, cause in errors:
        lines_by_cause.setdefault(cause, []).append(number)
    for cause, (first, *others) in list(lines_by_cause.items())[:ERRORS_SHOWN]:
        more = f" (and {len(others):,} more)" if others else ""
        note(escape(f"Line {first}{more}: {cause}"))
