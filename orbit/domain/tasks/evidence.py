"""What an attempt leaves behind for whoever must find out what it did: its last progress, and its notes."""

from msgspec.structs import replace

from orbit.domain.tasks.records import Note, Task
from orbit_sdk.wire.worker import MAX_NOTES


def is_latest(task: Task, token: str) -> bool:
    """An attempt may still add evidence after it has been given up for lost."""
    return task.attempt is not None and task.attempt.token == token


def with_progress(task: Task, value: bytes) -> Task:
    assert task.attempt is not None
    return replace(task, progress=value, attempt=replace(task.attempt, progress=value))


def with_note(task: Task, sequence: int, value: bytes, now: int) -> Task:
    """A note that is sent again changes nothing. At the limit, the oldest note of an earlier attempt makes room."""
    if sequence <= sum(note.generation == task.attempt_count for note in task.notes):
        return task
    return replace(task, notes=(*task.notes, Note(task.attempt_count, now, value))[-MAX_NOTES:])
