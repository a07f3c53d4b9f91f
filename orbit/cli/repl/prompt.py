"""Reads commands from a terminal, with history and completion."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from orbit.cli.repl.commands import LISTED, ReplContext, rows
from orbit_sdk import OrbitError


class CommandCompleter(Completer):
    """Completes commands, their options, and the paths of the actors that are alive now."""

    def __init__(self, node: ReplContext) -> None:
        self._node = node

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        *before, word = document.text_before_cursor.lstrip().split(" ")
        for choice in self._choices(before, word):
            if choice.startswith(word):
                yield Completion(shlex.quote(choice), -len(word))

    def _choices(self, before: list[str], word: str) -> list[str]:
        if before in ([], ["help"]):
            return list(LISTED)
        parameters = LISTED[before[0]].params if before[0] in LISTED else []
        if word.startswith("-"):
            return [name for parameter in parameters for name in parameter.opts]
        if len(before) == 1 and any(parameter.name == "actor" for parameter in parameters):
            with suppress(OrbitError):
                return [row.actor.path for row in rows(self._node.tree())]
        return []


def read_lines(node: ReplContext, name: str) -> Iterator[str]:
    session = PromptSession[str](
        f"{name}> ",
        history=_history(),
        completer=CommandCompleter(node),
        complete_while_typing=False,
        complete_in_thread=True,
    )
    while True:
        try:
            line = session.prompt()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        yield line


def _history() -> History:
    file = Path(click.get_app_dir("orbit"), "repl_history")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600)
    except OSError:  # Containers often have no writable home.
        return InMemoryHistory()
    return FileHistory(file)
