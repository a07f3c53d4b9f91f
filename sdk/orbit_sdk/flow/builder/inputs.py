"""Checks that what a step gives to a handler or a child workflow will arrive as it is."""

from typing import Any

import msgspec

from orbit_sdk import codec
from orbit_sdk.flow import shapes
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.shapes import Shape
from orbit_sdk.flow.values import compatibility
from orbit_sdk.flow.values.references import Reference, is_sendable, value_of
from orbit_sdk.handlers.parameters import OMITTED, Parameters


def checked(work: Any, thing: object, is_given: object = False) -> object:
    """The input itself, or for a constant the plain JSON that a client would send. It may be `OMITTED`.

    The result is `OMITTED` too if the step is to have no input. With `is_given`, no default stands in for it.
    """
    if not hasattr(work, "input_type") or isinstance(work, Reference):
        return thing
    parameters: Parameters = work.parameters
    if not is_sendable(thing):
        check_shape(work, (value := value_of(thing)).shape, value.label)
        return thing
    try:
        if (is_given or parameters.others_required) and (thing is OMITTED or parameters.first is not None):
            return thing if thing is OMITTED else _constant(parameters, parameters.first_name, thing)
        call = parameters.encode(thing)
        if call.arguments is not None:
            raise codec.EncodeError("None would arrive as the parameter's default: give it in `arguments`")
        return OMITTED if call.input is None else msgspec.json.decode(call.input)
    except TypeError as error:
        if thing is OMITTED:
            raise BuildError(f"{work.name} needs an input: write w.task(name, {work.name}, input)") from None
        raise BuildError(f"{work.name} cannot be given this input. {error}") from None


def checked_arguments(work: Any, has_input: bool, arguments: object) -> dict[str, object]:
    """`checked` for the other parameters."""
    if arguments is None:
        arguments = {}
    if type(arguments) is not dict or not all(type(name) is str for name in arguments):
        raise BuildError("arguments is a dict from the names of parameters to their values, which may be references")
    if not hasattr(work, "input_type") or isinstance(work, Reference):
        return arguments
    parameters: Parameters = work.parameters
    given = {**arguments}
    try:
        if arguments or parameters.others_required:
            parameters.check_names(has_input, arguments)
        for name, thing in arguments.items():
            if is_sendable(thing):
                given[name] = _constant(parameters, name, thing)
            else:
                wanted, value = shapes.shape_of(parameters.type_of(name)), value_of(thing)
                compatibility.check(value.shape, wanted, value.label, f"The parameter {name} of {work.name}")
    except TypeError as error:
        raise BuildError(f"{work.name} cannot be given these `arguments`. {error}") from None
    return given


def _constant(parameters: Parameters, name: str, thing: object) -> object:
    return msgspec.json.decode(parameters.encode_value(name, thing))


def check_shape(work: Any, shape: Shape, label: str) -> None:
    if not isinstance(work, str | Reference) and hasattr(work, "input_type"):
        compatibility.check(shape, shapes.shape_of(work.input_type), label, work.name)


def check_members(work: object, label: str, **members: Shape) -> None:
    """For a handler whose input the server makes, such as a `Compensation`."""
    check_shape(work, shapes.DictType(shapes.TEXT, shapes.ANY, members=members), label)
