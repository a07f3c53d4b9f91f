"""Finds what has gone wrong among a workflow's asyncio tasks without its code having noticed."""

import asyncio

from orbit_sdk.code import lines
from orbit_sdk.code.endings import is_outcome
from orbit_sdk.code.loop import Task, WorkflowLoop


class UnseenErrors:
    def __init__(self, loop: WorkflowLoop) -> None:
        self._loop = loop
        self._kept: list[Task] = []  # Those whose exceptions had not been seen when they ended

    def bugs(self, has_ended: bool) -> list[BaseException]:
        """Call it whenever the loop has nothing left to run."""
        failed = self._loop.failed
        if not (failed or has_ended):
            return []
        self._kept += filter(_unseen, failed)
        due = self._kept if has_ended else [task for task in failed if not task.is_collected]
        failed.clear()
        return [error for error in map(_unseen, due) if error is not None and not is_outcome(error)]

    def why_stuck(self, filename: str) -> str | None:
        """For code that has no open call. It may be waiting for its cancel on purpose, but not in these two ways."""
        if errors := [error for error in map(_unseen, self._kept) if error is not None]:
            cause = f"{type(errors[-1]).__name__} at {lines.line_of(errors[-1], filename)}"
            return f"it would wait for ever, since a task that nobody awaits has ended with {cause}: use a TaskGroup"
        for task in self._loop.tasks():
            frames = list(lines.frames_of(task.get_coro()))
            if frames and frames[-1].f_code in _ACQUIRES:
                return (
                    f"at {lines.innermost_of(frames)} it would wait for ever for a lock or semaphore: make one inside"
                    " the function, or to limit several instances, give the step a `mutex_key` or a concurrency limit"
                )
        return None


_ACQUIRES = (asyncio.Lock.acquire.__code__, asyncio.Semaphore.acquire.__code__)


def _unseen(task: Task) -> BaseException | None:
    return task._exception if task._log_traceback else None
