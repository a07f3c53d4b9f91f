"""Turns a task of Django's Tasks API into a function that a worker can call."""

import os
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from inspect import iscoroutinefunction
from typing import Any

from django.utils import timezone

from orbit_sdk import Permanent, Retry, Uncertain, current_task
from orbit_sdk.django.results import Enqueued, new_result
from orbit_sdk.django.tasks_api import TaskContext, TaskError, TaskResultStatus, normalize_json, signals
from orbit_sdk.handlers.handler import Handler


class Runner:
    """`function` is to be registered, and `handler` set to the outcome. Receivers of signals cannot fail a task."""

    handler: Handler[Any, Any]

    def __init__(self, task: Any, sender: type) -> None:
        self._task, self._sender = task, sender
        self.function: Callable[[Enqueued], Any] = self._run_async if iscoroutinefunction(task.func) else self._run

    def _run(self, call: Enqueued) -> Any:
        result = self._started(call)
        signals.task_started.send_robust(self._sender, task_result=result)
        try:
            return self._returned(result, self._call(result))
        except Exception as error:
            self._raised(result, error)
            raise
        finally:
            if result.is_finished:
                signals.task_finished.send_robust(self._sender, task_result=result)

    async def _run_async(self, call: Enqueued) -> Any:
        result = self._started(call)
        await signals.task_started.asend_robust(self._sender, task_result=result)
        try:
            return self._returned(result, await self._call(result))
        except Exception as error:
            self._raised(result, error)
            raise
        finally:
            if result.is_finished:
                await signals.task_finished.asend_robust(self._sender, task_result=result)

    def _started(self, call: Enqueued) -> Any:
        attempt, now = current_task(), timezone.now()
        # Django counts attempts by this list, and a worker is not told who made the earlier ones.
        workers = [""] * (attempt.generation - 1) + [f"{socket.gethostname()}:{os.getpid()}"]
        return new_result(
            self._task, attempt.id, call, "RUNNING", started_at=now, last_attempted_at=now, worker_ids=workers
        )

    def _call(self, result: Any) -> Any:
        context = [TaskContext(task_result=result)] if self._task.takes_context else []
        return self._task.func(*context, *result.args, **result.kwargs)

    def _returned(self, result: Any, value: object) -> object:
        with suppress(TypeError, ValueError):  # The task has had its effect, and Orbit may yet store the value.
            value = normalize_json(value)
        _finish(result, "SUCCESSFUL", _return_value=value)
        return value

    def _raised(self, result: Any, error: Exception) -> None:
        """Only an error that is sure to be the task's last one finishes it here."""
        may_go_on = isinstance(error, (Retry, Uncertain, *self.handler.retry_on))
        if isinstance(error, (Permanent, *self.handler.fails_on)) and not may_go_on:
            path, text = f"{type(error).__module__}.{type(error).__qualname__}", traceback.format_exc()
            _finish(result, "FAILED", errors=[TaskError(exception_class_path=path, traceback=text)])


def _finish(result: Any, status: str, **fields: object) -> None:
    for name, value in {"status": TaskResultStatus(status), "finished_at": timezone.now(), **fields}.items():
        object.__setattr__(result, name, value)
