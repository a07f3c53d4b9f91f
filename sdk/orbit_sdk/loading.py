"""Finds the `App` that a command line names."""

import os
import sys
import traceback
from importlib import import_module

from orbit_sdk.app import App


class LoadError(Exception):
    """The message is one line that names the fix."""


def load_app(target: str) -> App:
    """Imports `MODULE:APP`, looking in the working directory first. `APP` defaults to `app`."""
    module_name, _, attribute = canonical(target).partition(":")
    if module_name.endswith(".py") or "/" in module_name:
        dotted = module_name.removesuffix(".py").strip("./").replace("/", ".")
        raise LoadError(f"{module_name!r} is a path: name the module instead, as in {dotted}:{attribute}")
    if not all(module_name.split(".")):
        raise LoadError(f"{target!r} is not MODULE:APP: for `app = App()` in tasks.py, write tasks:app")
    directory = os.getcwd()
    if directory not in sys.path:
        sys.path.insert(0, directory)
    try:
        module = import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise LoadError(
                f"No module {module_name!r} in {directory}: check its name, or run this where the module is"
            ) from None
        raise LoadError(f"Importing {module_name} failed: {_locate(error)}") from error
    app = getattr(module, attribute, None)
    if isinstance(app, App):
        return app
    apps = [f"{module_name}:{name}" for name, value in vars(module).items() if isinstance(value, App)]
    fix = f"use {' or '.join(apps)}" if apps else f"add `{attribute} = App()` to it"
    raise LoadError(f"{module_name} has no App named {attribute!r}: {fix}")


def target_of(app: App, modules: list[str]) -> str:
    """The `MODULE:APP` by which another process can import the app. `modules` define the handlers that it needs."""
    if "__main__" in modules:  # Importing it would run the program again.
        raise LoadError("the main script defines an isolated handler: move it and the app to a module of their own")
    for name in (*modules, *sys.modules):
        names = dict(getattr(sys.modules.get(name), "__dict__", {}))
        if name not in ("__main__", "__mp_main__") and names.get("__spec__"):
            for attribute, value in names.items():
                if value is app:
                    return f"{name}:{attribute}"
    raise LoadError("no module has the app as a global variable: write `app = App()` at the top of one")


def canonical(target: str) -> str:
    """One spelling for each app."""
    module_name, _, attribute = target.partition(":")
    return f"{module_name}:{attribute or 'app'}"


def _locate(error: Exception) -> str:
    """Names the error and the innermost line of the user's own code that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.name == "<module>" and frame.filename.startswith(os.getcwd())]
    place = f" ({os.path.relpath(own[-1].filename)}, line {own[-1].lineno})" if own else ""
    return " ".join(f"{type(error).__name__}: {error}{place}".split())
