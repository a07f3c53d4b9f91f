"""Writes credentials files. A token's secret is kept nowhere else, so a file from elsewhere is never replaced."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from orbit.cli.server.databases import run_job
from orbit.domain.access import digest_of
from orbit.domain.settings import DEFAULT_QUEUE
from orbit.store import provisioning, tokens
from orbit.store.sql import Connection
from orbit_sdk.wire.access import SCOPES

DEV_TOKEN_NAME = "dev"


def create(path: Path, url: str, make_token: Callable[[], str]) -> None:
    """Creates the file first, so that no token is made if it cannot be written. Only its owner can read it."""
    try:
        with open(path, "x", opener=partial(os.open, mode=0o600)) as file:
            try:
                json.dump({"url": url, "token": make_token(), "queue_id": DEFAULT_QUEUE}, file, indent=2)
                file.flush()
                os.fsync(file.fileno())
            except BaseException:
                path.unlink()
                raise
    except FileExistsError:
        raise click.ClickException(f"{path} already exists: name another file, or remove it first") from None
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror}") from None


def keep_for_dev(path: Path, url: str, database: str) -> None:
    """Points the file at `url`, with the token that it has if that still works, or else with a new one."""
    # The digests of the tokens made here show that `orbit dev` wrote the file, even after its database is replaced.
    digests, temporary = path.with_name("dev-tokens.sha256"), path.with_name(f".{os.urandom(8).hex()}.json")
    old_token = ""
    with suppress(OSError, ValueError, KeyError, TypeError):
        old_token = str(json.loads(path.read_bytes())["token"])

    async def choose_token(connection: Connection, written_by_dev: bool) -> str:
        if await provisioning.is_current(connection, old_token, SCOPES):
            return old_token
        stored = await tokens.by_digest(connection, digest_of(old_token))
        if os.path.lexists(path) and not written_by_dev and not (stored and stored.name == DEV_TOKEN_NAME):
            raise click.ClickException(
                f"{path} is not known to come from `orbit dev`, and may hold the only copy of a secret:"
                " move it away, or give another folder with --data"
            )
        secret = await provisioning.bootstrap(connection, "default", DEV_TOKEN_NAME, SCOPES, os.urandom)
        with digests.open("a") as file:
            print(digest_of(secret), file=file)
        return secret

    try:
        written_by_dev = digests.exists() and digest_of(old_token) in digests.read_text().split()
        create(temporary, url, lambda: run_job(database, partial(choose_token, written_by_dev=written_by_dev)))
        temporary.replace(path)  # Readers see the old file or the new one, whole.
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror}") from None
