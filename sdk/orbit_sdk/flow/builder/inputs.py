"""Checks that what a step gives to a handler or a child workflow will arrive as it is."""

from typing import Any

import msgspec

from orbit_sdk import codec
from orbit_sdk.flow import shapes
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.shapes import Shape
from orbit_sdk.flow.values import compatibility
from orbit_sdk.flow.values.references import Reference, is_sendable, value_of
from orbit_sdk.handlers.callees import OMITTED
from orbit_sdk.handlers.handler import Handler


def checked(work: Any, thing: object) -> object:
    """The input itself, or for a constant the plain JSON that a client would send. It may be `OMITTED`."""
    if not hasattr(work, "input_type") or isinstance(work, Reference):
        return None if thing is OMITTED else thing
    if not is_sendable(thing):
        check_shape(work, (value := value_of(thing)).shape, value.label)
        return thing
    try:
        if isinstance(work, Handler):
            return msgspec.json.decode(work.callee.encode_input(thing))
        return msgspec.json.decode(codec.encode_as(thing, work.input_type, relayed=True))
    except codec.EncodeError as error:
        if thing is OMITTED:
            raise BuildError(f"{work.name} needs an input: write w.task(name, {work.name}, input)") from None
        raise BuildError(f"{work.name} cannot be given this input. {error}") from None


def check_shape(work: Any, shape: Shape, label: str) -> None:
    if not isinstance(work, str | Reference) and hasattr(work, "input_type"):
        compatibility.check(shape, shapes.shape_of(work.input_type), label, work.name)


def check_members(work: object, label: str, **members: Shape) -> None:
    """For a handler whose input the server makes, such as a `Compensation`."""
    check_shape(work, shapes.DictType(shapes.TEXT, shapes.ANY, members=members), label)
