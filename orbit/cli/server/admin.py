"""`orbit-admin`: the commands that work on the database itself."""

import os
from pathlib import Path

import click

from orbit.cli.server import credentials
from orbit.cli.server.databases import database_option, run_job
from orbit.store import cluster, migrations, provisioning
from orbit.store.sql import Connection, StoreError
from orbit_sdk.wire.access import ROLES, SCOPES, Role, Scope


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
def main() -> None:
    """Prepares and repairs an Orbit database."""


@main.command()
@database_option
def migrate(database: str) -> None:
    """Applies migrations. Safe to rerun; refuses while a node is live."""
    applied = run_job(database, migrations.migrate)
    click.echo(f"Applied {applied} migration(s). The schema is at version {migrations.LATEST}.")


@main.command()
@database_option
@click.option("--namespace", required=True, metavar="NAME", help="Made if it does not exist.")
@click.option("--url", default="http://127.0.0.1:8420", show_default=True, help="Where clients reach the node.")
@click.option("--name", metavar="NAME", help="What the audit calls the token.  [default: its role, or bootstrap]")
@click.option("--role", type=click.Choice(list(ROLES)), help="Give the token only the scopes of this job.")
@click.option("--worker-access", is_flag=True, help="Let a token with no role run workers too.")
@click.option("--admin", is_flag=True, help="Give the token every scope, with tokens, audit and the node.")
@click.option("--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="A new file to write.")
def bootstrap(
    database: str,
    namespace: str,
    url: str,
    name: str | None,
    role: Role | None,
    worker_access: bool,
    admin: bool,
    output: Path,
) -> None:
    """Makes a namespace with queue `default`, and a token for it.

    Without --role or --admin, the token can do anything with queues, tasks, workflows, schedules and subscriptions.
    """
    if role and (admin or worker_access):
        raise click.UsageError("a role has fixed scopes: give --role without --admin and --worker-access")
    if name == "":
        raise click.BadParameter("give a name", param_hint="--name")
    if not namespace:
        raise click.BadParameter("give a name", param_hint="--namespace")
    if not output.parent.is_dir():
        raise click.BadParameter(f"the folder {output.parent} does not exist", param_hint="--output")
    scopes = ROLES[role] if role else _scopes_without_role(worker_access, admin)

    async def provision(connection: Connection) -> str:
        await migrations.check(connection)
        return await provisioning.bootstrap(connection, namespace, name or role or "bootstrap", scopes, os.urandom)

    credentials.create(output, url, lambda: run_job(database, provision))
    click.echo(f"Wrote credentials for namespace {namespace!r} to {click.format_filename(output)}.")


def _scopes_without_role(worker_access: bool, admin: bool) -> tuple[Scope, ...]:
    areas = {"queues", "tasks", "workflows", "schedules", "subscriptions", *(["workers"] if worker_access else [])}
    return tuple(scope for scope in SCOPES if admin or scope.partition(":")[0] in areas)


@main.command()
@database_option
def status(database: str) -> None:
    """Shows the live nodes, and who owns each namespace."""

    async def describe(connection: Connection) -> list[str]:
        await migrations.check(connection)
        await cluster.halt_if_reloaded(connection)
        nodes = await cluster.live_nodes(connection)
        return [f"node {address}" for address in nodes.values()] + [
            f"namespace {place.name!r}: epoch {place.epoch}, batch {place.batch}, "
            + (f"HALTED: {place.halted}" if place.halted else f"owner {nodes.get(place.node or '', 'none')}")
            for place in await cluster.placements(connection)
        ]

    click.echo("\n".join(run_job(database, describe)))


@main.command()
@database_option
@click.option("--namespace", required=True, metavar="NAME")
def resume(database: str, namespace: str) -> None:
    """Lets a namespace that halted over lost commits run again, on the data that is left."""

    async def clear(connection: Connection) -> None:
        await migrations.check(connection)
        await cluster.halt_if_reloaded(connection)
        halted = [
            place.id for place in await cluster.placements(connection) if place.name == namespace and place.halted
        ]
        if not halted:
            raise StoreError(f"no namespace {namespace!r} is halted: see `orbit-admin status`")
        await cluster.resume(connection, halted[0])

    run_job(database, clear)
    click.echo(f"Namespace {namespace!r} may run again.")
