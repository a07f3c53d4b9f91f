"""Recognises Django's lazy strings and database objects, without importing Django."""

import sys
from typing import Any


def lazy_text(value: Any) -> str | None:
    """The text of a lazy string, such as `gettext_lazy` gives, in the language that is active now."""
    if not _is_a(type(value), "django.utils.functional", "Promise"):
        return None
    text = str.__str__(str(value))
    return text if value == text else None  # A lazy value may be of any type.


def obstacle(kind: Any) -> str | None:
    if _is_a(kind, "django.db.models", "Model"):
        return f"{kind.__name__} is a Django model: pass its primary key, and load it where it is used"
    if _is_a(kind, "django.db.models", "QuerySet") or _is_a(kind, "django.db.models", "Manager"):
        return f'{kind.__name__} is a Django query: pass primary keys, as from list(rows.values_list("pk", flat=True))'
    return None


def _is_a(kind: Any, module: str, name: str) -> bool:
    return isinstance(kind, type) and issubclass(kind, getattr(sys.modules.get(module), name, ()))
