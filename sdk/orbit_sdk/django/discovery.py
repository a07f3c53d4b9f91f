"""Gathers a Django project's tasks into one `App`."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any, TypeVar

from django.apps import apps
from django.conf import settings
from django.utils.module_loading import autodiscover_modules, import_string

from orbit_sdk import App, Handler

T = TypeVar("T")


def discover() -> App:
    """Imports each installed app's `tasks` module and the URLs. Gives what `manage.py orbit_worker` serves."""
    autodiscover_modules("tasks")
    # Tasks may be declared anywhere, and the views import those that they submit.
    if isinstance(urls := getattr(settings, "ROOT_URLCONF", None), str):
        import_module(urls)
    prefixes = tuple(f"{config.name}.tasks." for config in apps.get_app_configs())
    modules = [name for name in list(sys.modules) if f"{name}.".startswith(prefixes)]
    named, handlers = _globals_of(App, modules), _globals_of(Handler, modules)
    # A module may use an app without having a name for it, as in `@project.app.task`.
    found = [
        app
        for app in _globals_of(App, sys.modules)
        if app in named or any(app.handlers.get((each.name, each.version)) is each for each in handlers)
    ]
    outermost = [app for app in found if not any(includer in found for includer in app._included_by)]
    project = App(outermost[0].backend if outermost else "asyncio")
    for app in outermost:
        project.include(app)
    backends = [import_string(each["BACKEND"]) for each in getattr(settings, "TASKS", {}).values()]
    if any(base.__module__ == "orbit_sdk.django.backend" for each in backends for base in each.__mro__):
        from orbit_sdk.django import backend, tasks_api

        backend.register(project, _globals_of(tasks_api.Task, sys.modules))
    return project


def _globals_of(kind: type[T], modules: Iterable[str]) -> list[T]:
    namespaces: list[dict[str, Any]] = [getattr(sys.modules.get(name), "__dict__", {}) for name in list(modules)]
    # `isinstance` would evaluate lazy objects.
    found = {
        id(value): value for names in namespaces for value in list(names.values()) if issubclass(type(value), kind)
    }
    return list(found.values())
