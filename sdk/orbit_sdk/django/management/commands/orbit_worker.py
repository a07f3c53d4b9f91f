"""`manage.py orbit_worker`: `orbit worker` for the project's tasks, and a relay for its outbox."""

import os
from argparse import ArgumentParser
from contextlib import nullcontext
from typing import Any

import click
from django.core.management.base import BaseCommand, CommandError
from django.db import connections

from orbit_sdk import Client, CredentialsError
from orbit_sdk.cli.worker import worker
from orbit_sdk.django.relay import relaying
from orbit_sdk.django.settings import client_options

TARGET = "orbit_sdk.django.worker:app"
OPTIONS = {str(each.name): each for each in worker.params if isinstance(each, click.Option)}


class Command(BaseCommand):
    help = "Runs the tasks in each installed app's tasks.py, and hands the outbox's rows to Orbit."

    def add_arguments(self, parser: ArgumentParser) -> None:
        """They are only collected here. `orbit worker` checks them."""
        context = click.Context(worker)
        for name, option in OPTIONS.items():
            _, text = option.get_help_record(context) or ("", "")
            how: dict[str, Any] = {
                "action": "append",
                "metavar": option.make_metavar(context).replace("[", "").replace("]", ""),
            }
            if option.is_flag:
                how = {"action": "store_true"}
            parser.add_argument(*option.opts, dest=name, help=text.replace("%", "%%"), **how)
        parser.add_argument(
            "--no-relay", action="store_true", help="Leave the outbox to other workers or `orbit relay`."
        )

    def handle(self, *args: str, no_relay: bool, **options: Any) -> None:
        if not os.environ.get("DJANGO_SETTINGS_MODULE"):
            raise CommandError("Worker processes load the settings by name: set DJANGO_SETTINGS_MODULE")
        connections.close_all()  # The system checks may have opened some.
        try:
            with worker.make_context("orbit_worker", [TARGET, *_arguments(options)]) as context:
                _export_credentials()
                with nullcontext() if no_relay else relaying():
                    worker.invoke(context)
        except click.ClickException as error:
            raise CommandError(error.format_message(), returncode=error.exit_code) from None
        except CredentialsError as error:
            raise CommandError(f'{error} In the settings, that is ORBIT = {{"URL": ..., "TOKEN": ...}}.') from None


def _arguments(options: dict[str, Any]) -> list[str]:
    arguments = []
    for name, option in OPTIONS.items():
        given, flag = options[name], option.opts[0]
        if option.is_flag:
            arguments += [flag] if given else []
        elif given is not None:  # `call_command` passes single values.
            arguments += [f"{flag}={value}" for value in (given if isinstance(given, list | tuple) else [given])]
    return arguments


def _export_credentials() -> None:
    """The supervisor and its processes read them from the environment."""
    with Client(**client_options()) as client:
        found = client.credentials
    os.environ.update(ORBIT_URL=",".join(found.urls), ORBIT_TOKEN=found.token, ORBIT_QUEUE_ID=found.queue_id)
