"""The backend for Django's Tasks API. Each task is a handler that is named by its module path."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django.utils.module_loading import import_string

from orbit_sdk import App, InvalidArgument, NotFound, codec, default_client
from orbit_sdk.django.results import Enqueued, new_result, result_of
from orbit_sdk.django.running import Runner
from orbit_sdk.django.tasks_api import BaseTaskBackend, Task, exceptions, normalize_json, signals, task_backends
from orbit_sdk.handlers.callables import signature_of
from orbit_sdk.wire.tasks import Level

CRITICAL_FROM = 50


class Backend(BaseTaskBackend):
    """`OPTIONS` are those of `App`, and so give the tasks their policy."""

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        super().__init__(alias, params)
        try:
            self.policy = _policy({key.lower(): value for key, value in self.options.items()})
        except (TypeError, ValueError) as error:
            raise ImproperlyConfigured(f'TASKS["{alias}"]["OPTIONS"]: {error}') from None

    def enqueue(self, task: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        self.validate_task(task)
        try:
            signature_of(task.func, follow_wrapped=False).bind(*[None] * task.takes_context, *args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{task.name}() {error}") from None
        due = task.run_after
        call = Enqueued(
            _plain(args), _plain(kwargs), self.alias, task.queue_name, int(task.priority), due, timezone.now()
        )
        handle = default_client().submit(
            task.module_path,
            call,
            queue=_queue_id(task.queue_name),
            priority=_level(task.priority),
            available_at=timezone.make_aware(due) if due and timezone.is_naive(due) else due,
        )
        result = new_result(task, handle.id, call)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        try:
            handle = default_client().task(result_id)
            view = handle.get()
            call = codec.decode(view.input, Enqueued)
            task = import_string(view.handler)
        except (NotFound, InvalidArgument, codec.DecodeError, ImportError):
            raise exceptions.TaskResultDoesNotExist(result_id) from None
        if not isinstance(task, Task):  # As after `other_name = task(function)`.
            task = Task(func=task, backend=self.alias, queue_name=call.queue_name, priority=0, run_after=None)
        return result_of(task, call, view, list(handle.attempts()) if view.attempt_count else [])


def register(app: App, tasks: Iterable[Any]) -> None:
    """It takes the tasks of other backends too, since `using` can send them here."""
    backends = {each.alias: each for each in task_backends.all() if isinstance(each, Backend)}
    others_policy = next(iter(backends.values())).policy if len(backends) == 1 else _policy({})
    named = set()
    for task in tasks:
        if (task.module_path, 1) not in app.handlers:  # Otherwise it is a copy that `using` made.
            policy = backends[task.backend].policy if task.backend in backends else others_policy
            runner, queue = Runner(task, Backend), _queue_id(task.queue_name)
            runner.handler = app.task(runner.function, **{**policy, "name": task.module_path, "queue": queue})
            named.add(task.queue_name)
    # A worker serves the queues that its handlers name, and `using` can pick one that no task does.
    for name in {name for each in backends.values() for name in each.queues} - named:
        if _queue_id(name):
            app.task(lambda: None, name=f"{__name__}.serves.{name}", queue=name)


def _policy(options: dict[str, Any]) -> dict[str, Any]:
    if own := options.keys() & {"queue", "queue_id", "priority", "backend"}:
        raise TypeError(f"{min(own)} belongs to each task: give it to @task")
    App(**options)
    # To Django a task that raises has failed. One that is safe to repeat is retried first.
    return options if options.get("safety") == "IDEMPOTENT" else {"fails_on": Exception, **options}


def _plain(value: object) -> Any:
    try:
        return normalize_json(value)
    except TypeError:  # This takes lazy strings, and says what to do about anything else.
        return codec.decode(codec.encode_as(value, Any))


def _queue_id(name: str) -> str | None:
    """Django's default queue is the client's."""
    return None if name == "default" else name


def _level(priority: int) -> Level:
    return "LOW" if priority < 0 else "NORMAL" if priority == 0 else "HIGH" if priority < CRITICAL_FROM else "CRITICAL"
