"""The state that all the methods of `Flow` share, and adding a step to it."""

from typing import Any, Generic, TypeVar, get_args, get_origin

import msgspec
from msgspec import inspect as types

from orbit_sdk.codec import codec_for
from orbit_sdk.flow import shapes
from orbit_sdk.flow.builder.arguments import Arguments, fixed
from orbit_sdk.flow.checks.checker import Checker
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.expressions import reference
from orbit_sdk.flow.graph import AddedStep, BadEnding, Graph, Need
from orbit_sdk.flow.shapes import Shape
from orbit_sdk.flow.values import compatibility
from orbit_sdk.flow.values.operations import Value
from orbit_sdk.flow.values.references import reference_to, value_of
from orbit_sdk.handlers.handler import Input, Output
from orbit_sdk.wire import definitions as wire

T = TypeVar("T")


class ChildWorkflow(Generic[Input, Output]):
    """What a step needs of a `Workflow` to run it. That class imports `Flow`, so it cannot be named here."""

    name: str

    def definition(self) -> wire.Definition:
        raise NotImplementedError


class Base:
    def __init__(self, **checking: Any) -> None:
        self._graph = Graph()
        self._checker = Checker(self._graph, **checking)
        # These convert the arguments of a step, and those of each item of a map or loop.
        self._once, self._each = Arguments(self._graph), Arguments(self._graph, repeating=True)
        self._children: dict[str, Any] = {}
        self._typed_steps: dict[bytes, list[str]] = {}  # By the JSON Schema of their output
        # The error for each block that was made and has not been entered.
        self._unentered: dict[object, str] = {}
        # How each step that is tested for success may end instead, if an `otherwise` follows the test.
        self._other_endings: dict[bytes, list[tuple[AddedStep, BadEnding]]] = {}

    def _finish(self, result: object, result_type: Any) -> tuple[dict[str, wire.AnyStep], msgspec.Raw]:
        """The steps, and the expression for the workflow's output."""
        if self._unentered:
            raise BuildError(next(iter(self._unentered.values())))
        output, value = self._once.expression(result), value_of(result)
        compatibility.check(value.shape, shapes.shape_of(result_type), value.label, "The workflow's caller")
        return self._graph.finish(), output

    def _add_step(self, name: str, step: wire.AnyStep) -> AddedStep:
        self._checker.check_step()
        return self._graph.add(name, step)

    def _add(self, name: str, step: wire.AnyStep, shape: Shape, *, omits_defaults: bool = False) -> T:  # type: ignore[type-var]
        added = self._add_step(name, step)
        return reference_to(
            Value(reference("steps", name), shape, name, frozenset({Need(added)}), omits_defaults, step=added)
        )

    def _note_output(self, name: str, annotation: Any) -> None:
        if schema := codec_for(annotation).known_schema:
            self._typed_steps.setdefault(schema, []).append(name)

    def _output_schemas(self) -> tuple[wire.OutputSchema, ...]:
        return tuple(wire.OutputSchema(tuple(names), msgspec.Raw(each)) for each, names in self._typed_steps.items())

    def _child(self, workflow: object, version: int | None) -> dict[str, Any]:
        if isinstance(workflow, str):
            return fixed(definition=workflow, version=version)
        if not isinstance(workflow, ChildWorkflow):
            raise BuildError(f"{workflow!r} is not a workflow: pass a function decorated with @app.workflow, or a name")
        if version is not None:
            raise BuildError(f"The code of {workflow.name} decides its version: name it by a string to pin another")
        if self._children.setdefault(workflow.name, workflow).definition() != workflow.definition():
            raise BuildError(f"Two different child workflows are named {workflow.name!r}: rename one")
        return {"definition": workflow.name}


def result_type_of(work: object) -> Any:
    return getattr(work, "result_type", Any)


def result_of(work: object) -> Shape:
    return shapes.shape_of(result_type_of(work))


def wrapped_result(handler: object, wrapper: type, rule: str) -> Any:
    """The `T` of a handler that returns `wrapper[T]`, or Any for one that returns untyped JSON."""
    annotation = getattr(handler, "result_type", Any)
    variants = shapes.variants(shapes.shape_of(annotation))
    for variant in variants:
        if isinstance(variant, types.StructType) and get_origin(variant.cls) is wrapper:
            return get_args(variant.cls)[0]
    if not any(shapes.must_be(variant, types.DictType) or shapes.fields_of(variant) for variant in variants):
        raise BuildError(f"{rule}, but {handler!r} returns {shapes.describe(shapes.union(variants))}")
    return Any
