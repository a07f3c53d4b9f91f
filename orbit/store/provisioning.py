"""Makes namespaces and their first tokens, with or without a node running."""

from collections.abc import Callable, Sequence

from orbit.domain import values
from orbit.domain.access import Token, digest_of, new_identity
from orbit.store import cluster, tokens
from orbit.store.sql import Connection


async def bootstrap(
    connection: Connection, namespace: str, name: str, scopes: Sequence[str], entropy: Callable[[int], bytes]
) -> str:
    """Gives the secret of a new token. The namespace's owner adds the queue `default` when it first loads it."""
    values.check_key(namespace, "namespace")
    values.check_key(name, "name")
    number = await cluster.ensure_namespace(connection, namespace)
    [(now,)] = await connection.query(f"SELECT {connection.dialect.now}")
    token_id, secret = new_identity(now, entropy)
    token = Token(token_id, number, digest_of(secret), name, tuple(scopes), None, now)
    await connection.execute(tokens.save(connection.dialect, token))
    return secret


async def is_current(connection: Connection, secret: str, scopes: Sequence[str]) -> bool:
    token = await tokens.by_digest(connection, digest_of(secret))
    return token is not None and token.revoked_at is None and set(scopes) <= set(token.scopes)
