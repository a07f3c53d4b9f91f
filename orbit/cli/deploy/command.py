"""`orbit deploy`."""

import click
from msgspec.structs import asdict

from orbit.cli.common.options import with_client
from orbit.cli.common.output import Output, as_text, escape, note, print_json, print_rows, progress
from orbit.cli.deploy.check import DeployCheck
from orbit.cli.deploy.findings import Code, Finding, counted
from orbit.cli.deploy.replay import Replays, counts
from orbit.domain.tasks.labels import listed
from orbit_sdk import Client, PermissionDenied
from orbit_sdk.loading import LoadError, canonical, load_app
from orbit_sdk.wire.forecasts import WorkKind
from orbit_sdk.wire.queues import WorkerView

# Tasks come last, so that a call that becomes a task during the check is seen as one or the other.
KINDS: tuple[WorkKind, ...] = ("subscription", "schedule", "workflow", "task")
FIXES: dict[Code, str] = {
    "MISSING_HANDLER": "Keep the handlers that are missing, or add their names as aliases. If another app serves their "
    "queue, check only yours with --queue.",
    "MISSING_WORKFLOW": "Keep each version of a workflow until no work needs it. If another app serves its queue, "
    "check only yours with --queue.",
    "DIVERGED": "Put each change behind `if run.changed(NAME):`, or keep the old function and give the new one another "
    "version.",
    "WOULD_BLOCK": "Mend the workflow's code, and let its types read the values that its instances have recorded.",
    "INVALID_INPUT": "Let each handler take the old inputs too, for example by giving a new field a default, or keep "
    "the old handler and give the new one another version.",
    "MISSING_FIELD": "Keep the fields that workflows still read, or keep the old handler and give the new one another "
    "version.",
    "FORBIDDEN": "Use a token that may read all the work that calls your handlers.",
    "DROPPED_SCHEDULE": "A dropped schedule does not fail the check by itself, and goes on starting work. Once the old "
    "workers are gone, `orbit schedules apply {target} --prune` deletes it.",
}


@click.group()
def deploy() -> None:
    """Check new code before it replaces your workers."""


@deploy.command()
@click.argument("target", metavar="MODULE:APP")
@click.option("--queue", "queues", multiple=True, help="Check only this queue's work. Repeatable.")
@with_client
def check(client: Client, output: Output, target: str, queues: tuple[str, ...]) -> None:
    """Fail if this code lacks a handler that waiting work will call, or cannot read its input.

    That covers unfinished tasks, the future steps of workflows, schedules and subscriptions. Live instances of
    `async def` workflows are replayed against this code, which runs no step.
    """
    try:
        app = load_app(target)
    except LoadError as error:
        raise click.ClickException(escape(str(error))) from None
    for queue in queues:
        client.get_queue(queue)  # A misspelt queue needs nothing, and would pass.
    workers = list(client.list_workers())
    deploy_check = DeployCheck(app, canonical(target), queues)
    for kind in KINDS:
        try:
            for only in dict.fromkeys(queues) if queues and kind == "task" else [None]:
                for work in client.list_forecasts(kind, queue_id=only):
                    deploy_check.add(kind, work)
        except PermissionDenied as error:
            deploy_check.add_forbidden(kind, error.message)
    replays = Replays(client)
    with progress("Replaying", len(deploy_check.to_replay)) as advance:
        for _ in replays.check(deploy_check.to_replay):
            advance(1)
    findings = sorted([*deploy_check.findings, *replays.findings], key=lambda finding: not finding.fails)
    _print(workers, output, findings, list(counts(deploy_check.live, replays.sides)))
    checked = ", ".join(counted(count, kind) for kind, count in deploy_check.checked.items())
    note(f"Checked {checked}." if checked else "No waiting work was checked.")
    if deploy_check.partial:
        note(f"Known only in part, and checked as far as that goes: {counted(deploy_check.partial, 'input')}.")
    for code in dict.fromkeys(finding.code for finding in findings if finding.code in FIXES):
        note(FIXES[code].format(target=target))
    if any(finding.code == "INVALID_INPUT" and set(finding.ids) & set(app.schedules) for finding in findings):
        note(f"Workers leave a stored schedule as it is: `orbit schedules apply {target}` updates it.")
    if any(finding.fails for finding in findings):
        raise click.ClickException(f"{escape(target)} does not pass the check.")
    note(f"{target} passes the check.")


def _print(workers: list[WorkerView], output: Output, findings: list[Finding], tallies: list[Finding]) -> None:
    missing = [finding for finding in findings if finding.code == "MISSING_HANDLER"]
    served = {
        (each.name, each.version, queue) for worker in workers for queue in worker.queues for each in worker.handlers
    }

    def is_served(finding: Finding) -> bool:
        return (finding.handler, finding.handler_version, finding.queue_id) in served

    if output.as_json:
        print_json([asdict(each) | {"needed_by": each.work, "served": is_served(each)} for each in findings + tallies])
        return
    if missing:
        rows = [[each.handler, each.handler_version, each.queue_id, is_served(each), each.work] for each in missing]
        print_rows(
            [
                ["MISSING HANDLER", "VERSION", "QUEUE", "SERVED NOW", "NEEDED BY"],
                *([*map(as_text, row)] for row in rows),
            ]
        )
    for each in (finding for finding in findings if finding.code != "MISSING_HANDLER"):
        name = each.handler and listed(each.handler)
        handler = f"{name} version {each.handler_version} on queue {each.queue_id}, for " if name else ""
        click.echo(f"{each.code}: {escape(handler + each.work)}\n  {escape(each.message)}")
    if tallies:
        rows = [[each.definition, each.version, each.count, each.message if each.change else "all"] for each in tallies]
        print_rows([["WORKFLOW", "VERSION", "LIVE INSTANCES", "WHICH"], *([*map(as_text, row)] for row in rows)])
