"""Reads an instance's history, and replays it."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec import Raw

from orbit_sdk.code.execution import Execution
from orbit_sdk.code.workflow import CodeWorkflow
from orbit_sdk.wire.code import Began, Drive, Entry, History, Mark

# Gives the history of an instance from a page on.
ReadHistory = Callable[[str, int], History]

_decode = msgspec.json.Decoder(Entry).decode


def decoded(entries: Iterable[Raw]) -> list[Entry]:
    return list(map(_decode, entries))


def read_until(read: ReadHistory, id: str, page: int, mark: str | None) -> tuple[list[Entry], History] | None:
    """The entries from that page to the end of the turn `mark`, by default the last, and the last reply.

    None if the instance has gone past that turn.
    """
    entries, history = list[Entry](), read(id, page)
    drive = history.drive
    if mark not in (None, drive.mark):
        return None
    while True:
        entries += (more := decoded(history.entries))
        if not drive.mark or Mark(drive.mark) in more:
            end = entries.index(Mark(drive.mark)) + 1 if drive.mark else 1
            return entries[:end], msgspec.structs.replace(history, drive=drive)
        if not history.has_more or history.drive.run != drive.run:
            return None
        history = read(id, history.page + 1)


def replayed(workflow: CodeWorkflow[Any, Any], drive: Drive, entries: list[Entry]) -> Execution:
    """Takes all of the entries since the last restart. The caller closes the execution."""
    began = entries[0]
    assert isinstance(began, Began)
    execution = Execution(workflow, drive.id, began)
    execution.accepted = drive.accepted
    if drive.is_new:
        execution.begin()
    else:
        execution.replay(entries, not drive.partial)
    return execution
