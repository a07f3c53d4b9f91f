"""Tokens. They bypass the journal, since any node must find one before it knows the namespace."""

import msgspec

from orbit.domain.access import Token
from orbit.store.sql import Connection, Dialect, Transient, literal, row

_decode = msgspec.msgpack.Decoder(Token).decode


def save(dialect: Dialect, token: Token) -> str:
    values = row([token.digest, token.namespace, token.id, msgspec.msgpack.encode(token)])
    return f"INSERT INTO orbit_tokens VALUES {values}{dialect.overwrite(['body'], 'digest')}"


async def by_digest(connection: Connection, digest: str) -> Token | None:
    return next(iter(await _select(connection, f"digest={literal(digest)}")), None)


async def by_digest_once_loaded(connection: Connection, digest: str) -> Token | None:
    """For a database that has had a namespace, and so a token. A worker that is told its token is unknown exits."""
    token = await by_digest(connection, digest)
    if token is None and not await connection.query("SELECT 1 FROM orbit_tokens LIMIT 1"):
        raise Transient("it has no tokens, as while a backup is being loaded")
    return token or await by_digest(connection, digest)  # They may have been loaded between the two queries.


async def by_id(connection: Connection, namespace: int, token_id: str) -> Token | None:
    return next(iter(await _select(connection, f"namespace={namespace} AND id={literal(token_id)}")), None)


async def newest(connection: Connection, namespace: int, before: str | None, limit: int) -> list[Token]:
    bound = f" AND id<{literal(before)}" if before else ""
    return await _select(connection, f"namespace={namespace}{bound} ORDER BY id DESC LIMIT {limit}")


async def _select(connection: Connection, condition: str) -> list[Token]:
    return [_decode(body) for (body,) in await connection.query(f"SELECT body FROM orbit_tokens WHERE {condition}")]
