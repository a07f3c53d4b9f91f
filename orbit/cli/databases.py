"""What the commands that open the database share."""

import asyncio
import json
import os
import tempfile
from pathlib import Path
from typing import TypeVar

import click

from orbit.domain.base import Refused
from orbit.domain.settings import DEFAULT_QUEUE
from orbit.store.database import Database, Session
from orbit.store.sql import Job, StoreError

T = TypeVar("T")

database_option = click.option(
    "--database",
    envvar="ORBIT_DATABASE_URL",
    show_envvar=True,
    required=True,
    metavar="URL",
    help="mysql://user:password@host:port/name or sqlite:///PATH",
)


def run_job(url: str, job: Job[T]) -> T:
    async def run() -> T:
        session = Session(Database(url), timeout=600)
        try:
            return await session.run(job)
        finally:
            session.close()

    try:
        return asyncio.run(run())
    except (StoreError, Refused) as error:
        raise click.ClickException(str(error)) from None


def write_credentials(path: Path, url: str, token: str) -> None:
    """The file appears whole, and is never readable by others."""
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        with open(descriptor, "w") as file:
            json.dump({"url": url, "token": token, "queue_id": DEFAULT_QUEUE}, file, indent=2)
        os.replace(draft, path)
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror}") from None
