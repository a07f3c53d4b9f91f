"""`orbit demo`: a real node and worker in a temporary folder, and a short tour of what they do."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
from rich.console import Console
from rich.markup import escape
from rich.padding import Padding
from rich.table import Table

from orbit.cli.demo.shop import Order, Review, book_club, charge_card, count_words, fetch_cover, fulfil
from orbit_sdk import Client, OrbitError, TaskHandle, TaskReconciling

TIMEOUT_SECONDS = 60
STOP_SECONDS = 10
BATCH = 1000
COLOURS = {"SUCCEEDED": "green", "FAILED": "red", "UNKNOWN": "yellow"}
NEXT_STEPS = {
    "orbit dev": "start a node here; it keeps its data in .orbit",
    "orbit worker MODULE:APP": "run your own handlers",
    "orbit --help": "see everything else",
}


@click.command()
def demo() -> None:
    """Start a node and a worker, run some tasks and workflows, and clean up."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    console = Console(highlight=False)
    with tempfile.TemporaryDirectory(prefix="orbit-demo-") as name, ExitStack() as stack:
        folder = Path(name)
        log = folder / "log"
        try:
            credentials = _wait_for_credentials(stack.enter_context(_orbit(log, "dev", "--port", "0")), folder)
            stack.enter_context(_orbit(log, "worker", "orbit.cli.demo.shop:app", "--capacity", "100", "--grace", "1s"))
            client = stack.enter_context(Client(credentials_file=credentials))
            console.print(f"[bold]Orbit[/] has a node at {client.credentials.urls[0]}, on SQLite, and one worker.")
            for show in (_show_tasks, _show_retry, _show_uncertainty, _show_workflow, _show_code):
                show(client, console)
        except (OrbitError, ChildProcessError) as error:
            output = log.read_text(errors="replace")[-4000:]
            raise click.ClickException(
                f"The demo stopped: {error}\n\nThe node and the worker said:\n{output}"
            ) from None
    console.print("\n[bold]Done.[/] The node, the worker and their data are gone. Next:")
    _show_rows(console, [(f"[cyan]{command}[/]", purpose) for command, purpose in NEXT_STEPS.items()])


@contextmanager
def _orbit(log: Path, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    """Runs an `orbit` command in the folder of `log`, without the user's own Orbit settings."""
    command = [sys.executable, "-c", "from orbit.cli.main import main; main(prog_name='orbit')", *arguments]
    env = {name: value for name, value in os.environ.items() if not name.startswith("ORBIT_")}
    with log.open("ab") as output:
        process = subprocess.Popen(command, cwd=log.parent, env=env, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _wait_for_credentials(node: subprocess.Popen[bytes], folder: Path) -> Path:
    credentials = folder / ".orbit" / "credentials.json"
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not credentials.exists():
        if node.poll() is not None or time.monotonic() > deadline:
            raise ChildProcessError("the node did not start")
        time.sleep(0.02)
    return credentials


def _show_tasks(client: Client, console: Console) -> None:
    _heading(console, "1. Tasks", "Each is committed before it is acknowledged, and so is its result.")
    text = "acknowledged means committed"
    words = client.submit(count_words, text).result(TIMEOUT_SECONDS)
    began = time.monotonic()
    results = client.results(client.submit_many(count_words, [text] * BATCH), TIMEOUT_SECONDS)
    seconds = time.monotonic() - began
    rows = [
        (f"count_words({text!r})", _state("SUCCEEDED"), str(words)),
        (f"{len(results):,} more, in {seconds:.2f} s", _state("SUCCEEDED"), f"{sum(results):,} in all"),
    ]
    _show_rows(console, rows)


def _show_retry(client: Client, console: Console) -> None:
    _heading(console, "2. A retry", "fetch_cover is declared IDEMPOTENT, so it is tried again after an error.")
    task = client.submit(fetch_cover, "Orbits")
    _show_attempts(console, task, repr(task.result(TIMEOUT_SECONDS)))


def _show_uncertainty(client: Client, console: Console) -> None:
    _heading(console, "3. An unknown outcome", "charge_card times out. The card may have been charged all the same.")
    task = client.submit(charge_card, Order("A-17", "Orbits", 4200))
    try:
        task.result(TIMEOUT_SECONDS)
    except TaskReconciling:
        _show_attempts(console, task, "")
        console.print(f"   The task is [yellow]{task.get().state}[/]: Orbit neither charges again nor calls it failed.")
        console.print("   The bank's statement shows the charge, so we resolve the task.")
        resolved = task.resolve("SUCCEEDED", result="charge-A-17", reason="Seen on the bank's statement")
        _show_rows(console, [("resolved", _state(resolved.state), repr(task.result(TIMEOUT_SECONDS)))])


def _show_workflow(client: Client, console: Console) -> None:
    _heading(
        console, "4. A workflow as a graph", "fulfil takes a payment, waits up to two days for a review, and ships."
    )
    order = Order("B-52", "Comets", 89_000)
    workflow = client.start(fulfil, order)
    workflow.signal("review", Review(approved=True), correlation_key=order.id)
    receipt = workflow.result(TIMEOUT_SECONDS)
    rows = [
        (step.name, _state(step.state), step.kind.lower(), escape(bytes(step.output).decode()))
        for step in workflow.steps()
        if step.state != "SKIPPED"
    ]
    _show_rows(console, rows)
    console.print(f"   {escape(repr(receipt))}")


def _show_code(client: Client, console: Console) -> None:
    _heading(
        console, "5. A workflow as code", "book_club is an `async def` loop, in which every wait survives a crash."
    )
    workflow = client.start(book_club, "ada")
    for title in ("Orbits", "Comets", None):
        workflow.signal("next", title)
    count = workflow.result(TIMEOUT_SECONDS)
    rows = [
        (step.name, _state(step.state), step.kind.lower(), step.line or "", escape(bytes(step.output).decode()))
        for step in workflow.steps()
    ]
    _show_rows(console, rows)
    console.print(f"   It returned {count}, and its published state is {escape(repr(workflow.state()))}.")


def _heading(console: Console, title: str, explanation: str) -> None:
    console.print(f"\n[bold cyan]{title}[/]\n   {explanation}")


def _show_attempts(console: Console, task: TaskHandle[str], result: str) -> None:
    rows = []
    for attempt in task.attempts():
        detail = f"{attempt.error.type}: {attempt.error.message}" if attempt.error else result
        rows.append((f"attempt {attempt.generation}", _state(attempt.state), escape(detail)))
    _show_rows(console, rows)


def _show_rows(console: Console, rows: Sequence[Sequence[str]]) -> None:
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*row)
    console.print(Padding.indent(table, 5))


def _state(state: str) -> str:
    return f"[{COLOURS.get(state, 'default')}]{state}[/]"
