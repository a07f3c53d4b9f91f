"""What the commands that open the database share."""

import asyncio
from typing import TypeVar

import click

from orbit.domain.base import Refused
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
