"""Django's Tasks API, from Django 6 or else from its backport."""

import django

if django.VERSION >= (6,):
    from django.tasks import exceptions, signals, task_backends
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus
    from django.utils.json import normalize_json
else:
    from django_tasks import exceptions, signals, task_backends
    from django_tasks.backends.base import BaseTaskBackend
    from django_tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus
    from django_tasks.utils import normalize_json

__all__ = [
    "BaseTaskBackend",
    "Task",
    "TaskContext",
    "TaskError",
    "TaskResult",
    "TaskResultStatus",
    "exceptions",
    "normalize_json",
    "signals",
    "task_backends",
]
