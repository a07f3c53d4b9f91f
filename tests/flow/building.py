"""Builds a workflow function and returns its definition as plain JSON."""

import msgspec

from orbit_sdk import App


def build(function, input_type=None):
    if input_type is not None:
        function.__annotations__[function.__code__.co_varnames[1]] = input_type
    return msgspec.json.decode(msgspec.json.encode(App().workflow(function).definition()))


def ref(*path):
    return {"$ref": list(path)}
