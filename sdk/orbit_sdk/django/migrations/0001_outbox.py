"""Creates the outbox table, unless it exists. On a database that can have none, it does nothing."""

from typing import Any

from django.db import migrations

from orbit_sdk.django.outbox import TABLES


def create(apps: Any, editor: Any) -> None:
    if table := TABLES.get(editor.connection.vendor):
        with editor.connection.cursor() as cursor:
            table(cursor).create()


def drop(apps: Any, editor: Any) -> None:
    if editor.connection.vendor in TABLES:
        editor.execute("DROP TABLE IF EXISTS orbit_outbox")


class Migration(migrations.Migration):
    initial = True
    atomic = False  # MySQL cannot create a table in a transaction.
    operations = (migrations.RunPython(create, drop),)
