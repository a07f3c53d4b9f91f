"""The HTTP routes, one file for each resource. Importing this package adds the routes of every file to the table."""

from importlib import import_module
from pkgutil import iter_modules

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")
