"""Reads the `ORBIT` setting: the arguments of `Client` in capitals, and `OUTBOX_DATABASES`."""

import inspect
from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from orbit_sdk.client import Client

_KEYS = [*map(str.upper, inspect.signature(Client).parameters), "OUTBOX_DATABASES"]


def client_options() -> dict[str, Any]:
    return {key.lower(): value for key, value in _read().items() if key != "OUTBOX_DATABASES"}


def outbox_databases() -> list[str]:
    aliases = _read().get("OUTBOX_DATABASES")
    if aliases is None:
        return ["default"]
    if not (isinstance(aliases, list | tuple) and aliases and all(alias in settings.DATABASES for alias in aliases)):
        raise ImproperlyConfigured(f'ORBIT["OUTBOX_DATABASES"] must be a list of keys of DATABASES, not {aliases!r}')
    return list(aliases)


def _read() -> dict[str, Any]:
    given = getattr(settings, "ORBIT", {})
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured('The setting ORBIT must be a dict, such as {"URL": ..., "TOKEN": ...}')
    values = {str(key).upper(): value for key, value in given.items() if value is not None}
    if unknown := values.keys() - _KEYS:
        raise ImproperlyConfigured(f"The setting ORBIT has no key {min(unknown)!r}; it takes {', '.join(_KEYS)}")
    return values
