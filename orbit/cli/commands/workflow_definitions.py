"""The commands of `orbit workflows` that concern definitions."""

from operator import attrgetter
from pathlib import Path
from typing import Any

import click
import msgspec

from orbit.cli.common.options import paging, with_client
from orbit.cli.common.output import Columns, Output, escape, print_json
from orbit.domain.definitions import decode_errors
from orbit_sdk import BuildError, Client, Workflow
from orbit_sdk.client.routes.workflows import DEFINITIONS
from orbit_sdk.code.workflow import CodeWorkflow
from orbit_sdk.loading import LoadError, load_app
from orbit_sdk.wire.definitions import Definition, DefinitionView

DEFINITION_COLUMNS: Columns = {"NAME": "name", "VERSION": "version", "QUEUES": "queues", "CREATED": "created_at"}


@click.command()
@click.argument("source")
@with_client
def publish(client: Client, output: Output, source: str) -> None:
    """Publish a JSON file, or every workflow of MODULE:APP.

    Content that has not changed keeps its version. Of an `async def` workflow, a start by name gets the app's highest.
    """
    try:
        published = _publish_all(client, _definitions_in(source))
    except (LoadError, BuildError) as error:
        raise click.ClickException(escape(str(error))) from None
    output.table(published, DEFINITION_COLUMNS)


def _publish_all(client: Client, definitions: list[Definition | Workflow[Any, Any]]) -> list[DefinitionView]:
    """Code goes last, since a graph publishes its children, which may be older versions."""
    code = sorted((each for each in definitions if isinstance(each, CodeWorkflow)), key=attrgetter("name", "version"))
    published = [client.publish(each) for each in definitions if not isinstance(each, CodeWorkflow)]
    newest = {each.name: each for each in code}
    for each in code:
        query = {"current": each is newest[each.name]}
        published.append(
            client.request("POST", DEFINITIONS, DefinitionView, each.definition(), query=query, repeatable=True)
        )
    return published


def _definitions_in(source: str) -> list[Definition | Workflow[Any, Any]]:
    if not (source.endswith(".json") or Path(source).is_file()) or source.endswith(".py"):
        return list(load_app(source).workflows.values())
    try:
        text = Path(source).read_text(encoding="utf-8-sig")
        return [msgspec.json.decode(text, type=Definition)]
    except msgspec.ValidationError as error:
        raise LoadError(f"{source} is not a definition in UTF-8 JSON: {decode_errors.locate(error, text)}") from None
    except OSError as error:
        raise LoadError(f"Cannot read {source}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise LoadError(f"{source} is not a definition in UTF-8 JSON: {error}") from None


@click.command()
@paging(100)
@with_client
def definitions(client: Client, output: Output, limit: int | None) -> None:
    """List published definitions."""
    output.table(client.list_definitions(limit=limit), DEFINITION_COLUMNS, limit)


@click.command()
@click.argument("name")
@click.option("--version", type=click.IntRange(1), help="By default, the newest.")
@with_client
def definition(client: Client, output: Output, name: str, version: int | None) -> None:
    """Print a definition's JSON."""
    view = client.get_definition(name, version)
    print_json(view if output.as_json else view.definition)


COMMANDS = publish, definitions, definition
