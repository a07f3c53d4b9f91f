"""`orbit tokens`."""

from datetime import UTC, datetime, timedelta

import click
import msgspec

from orbit.cli.common.options import DURATION, paging, reason_option, with_client
from orbit.cli.common.output import Columns, Output, note
from orbit_sdk import Client
from orbit_sdk.wire.access import ROLES, SCOPES, Role, Scope

TOKEN_COLUMNS: Columns = {
    "ID": "id",
    "NAME": "name",
    "ROLE": "role",
    "QUEUES": lambda token: token.queues or "all",
    "EXPIRES": "expires_at",
    "REVOKED": "revoked_at",
    "SCOPES": "scopes",
}


@click.group()
def tokens() -> None:
    """Create, list and revoke tokens.

    \b
    orbit tokens create shop --role producer --expires-in 90d
    """


@tokens.command("list")
@paging(100)
@with_client
def list_tokens(client: Client, output: Output, limit: int | None) -> None:
    """List tokens, without their secrets."""
    output.table(client.list_tokens(limit=limit), TOKEN_COLUMNS, limit)


@tokens.command()
@with_client
def whoami(client: Client, output: Output) -> None:
    """Show the token that commands use, and what it allows."""
    fields = msgspec.structs.asdict(client.get_own_token())
    del fields["token"]
    output.record(fields if output.as_json else {**fields, "queues": fields["queues"] or "all"})


@tokens.command(epilog=f"Scopes: {', '.join(SCOPES)}.")
@click.argument("name")
@click.option("--role", type=click.Choice(list(ROLES)), help="Give it the scopes of this job.")
@click.option("--scope", "scopes", type=click.Choice(SCOPES), metavar="SCOPE", multiple=True, help="Repeatable.")
@click.option("--queue", "queues", multiple=True, help="Limit the token to this queue. Repeatable.")
@click.option("--expires-in", type=DURATION, help="Such as 90d.")
@with_client
def create(
    client: Client,
    output: Output,
    name: str,
    role: Role | None,
    scopes: tuple[Scope, ...],
    queues: tuple[str, ...],
    expires_in: timedelta | None,
) -> None:
    """Create a token, and print its secret once. The audit shows NAME beside all that it does."""
    if not role and not scopes:
        raise click.UsageError(f"give --role ({', '.join(ROLES)}), --scope or both")
    expires_at = None if expires_in is None else datetime.now(UTC) + expires_in
    token = client.create_token(name, scopes, role=role, queues=queues or None, expires_at=expires_at)
    note(f"Created token {token.id}. Keep its secret now: it cannot be shown again.")
    output.say(token, token.token or "")


@tokens.command()
@click.argument("token_id")
@reason_option
@with_client
def revoke(client: Client, output: Output, token_id: str, reason: str | None) -> None:
    """Revoke a token by its id, and disconnect its workers."""
    token = client.revoke_token(token_id, reason=reason)
    output.say(token, f"Token {token.id} ({token.name}) is revoked.")
