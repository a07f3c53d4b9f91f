"""Evaluates annotations that use names which the running module lacks, such as those under `if TYPE_CHECKING:`."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar, get_type_hints

T = TypeVar("T")
Names = dict[str, Any]


def evaluate(annotation: Any, module_names: Names, local_names: Names, search: bool = True) -> Any:
    """Resolves the strings and forward references in an annotation. `search` is as `with_missing_names` says."""
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})

    def attempt(found: Names) -> Any:
        return get_type_hints(holder, module_names, found, include_extras=True)["it"]

    found = dict(local_names)
    return with_missing_names(attempt, module_names.get("__name__", ""), found) if search else attempt(found)


def with_missing_names(attempt: Callable[[Names], T], module_name: str, found: Names) -> T:
    """Calls `attempt(found)`, and adds to `found` each name that it lacks. Raises `NameError` if one cannot be had.

    This may import modules, so it must wait for first use: while a handler is declared, the import may be circular.
    """
    tried = set()
    while True:
        try:
            return attempt(found)
        except NameError as error:
            if error.name is None or error.name in tried or not _define(error.name, module_name, found):
                raise
            tried.add(error.name)


def _define(name: str, module_name: str, found: Names) -> bool:
    """Runs only the statement that binds the name, and leaves the module's own names as they are."""
    try:
        module = sys.modules[module_name]
        statement = next(each for each in _for_type_checkers(inspect.getsource(module)) if name in _bound_by(each))
        code = compile(ast.Module([statement], []), module_name, "exec")
        with_missing_names(partial(exec, code, dict(vars(module))), module_name, found)
    except Exception:  # There is no source, no such statement, or a module that only type checkers have.
        return False
    return True


def _for_type_checkers(source: str) -> Iterator[ast.stmt]:
    for node in ast.parse(source).body:
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            yield from node.body


def _bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.ClassDef):
        return [statement.name]
    return [node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
