"""The methods that add a map or a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Optional, Unpack, overload

from msgspec import inspect as types

from orbit_sdk.flow import shapes
from orbit_sdk.flow.builder import inputs
from orbit_sdk.flow.builder.arguments import MapOptions, RepeatOptions, boolean, extra_task, fixed, handler_fields
from orbit_sdk.flow.builder.base import Base, ChildWorkflow, result_of, result_type_of, wrapped_result
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.expressions import reference
from orbit_sdk.flow.graph import IN_REPEAT
from orbit_sdk.flow.messages import Compensation, ItemPage, MapCounts, PageRequest
from orbit_sdk.flow.values import compatibility
from orbit_sdk.flow.values.operations import Value
from orbit_sdk.flow.values.references import Reference, reference_to, value_of
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.handlers.parameters import OMITTED
from orbit_sdk.wire import definitions as wire

if TYPE_CHECKING:
    from orbit_sdk.flow.builder.type_variables import Each, Given, In, Item, Nothing, Out, Query, Work


class Repeats(Base):
    @overload
    def map(
        self, name: str, work: Work[In, Out], items: Each[In, Nothing], **options: Unpack[MapOptions[In, Out]]
    ) -> list[Out]: ...
    @overload
    def map(
        self,
        name: str,
        work: Work[In, Out],
        items: Sequence[Item],
        *,
        input: Callable[[Item], In],
        **options: Unpack[MapOptions[In, Out]],
    ) -> list[Out]: ...
    @overload
    def map(
        self,
        name: str,
        work: Work[In, Out],
        items: Each[In, Nothing],
        *,
        tolerated_failures: int,
        **options: Unpack[MapOptions[In, Out]],
    ) -> list[Out | None]: ...
    @overload
    def map(
        self,
        name: str,
        work: Work[In, Out],
        items: Sequence[Item],
        *,
        input: Callable[[Item], In],
        tolerated_failures: int,
        **options: Unpack[MapOptions[In, Out]],
    ) -> list[Out | None]: ...
    def map(self, name: str, work: Any, items: Any, **options: Any) -> Any:
        """Runs a handler or child for each item. The results are in order, with None for a tolerated failure."""
        listed = value_of(items)
        shape = shapes.element_of(shapes.without_none(listed.shape))
        if shape is None:
            raise BuildError(f"w.map takes a list, but {listed.typed_label}")
        item = Value(reference("item"), shape, f"{listed.label}[index]", IN_REPEAT, listed.omits_defaults)
        if options.get("input") is None and isinstance(items, list | tuple):
            items = [inputs.checked(work, each, True) for each in items]
        elif options.get("input") is None:
            inputs.check_shape(work, shape, item.label)
        step = self._map(work, item, options, items=self._once.expression(items))
        result = shapes.union([result_of(work), types.NoneType()]) if step.tolerated_failures else result_of(work)
        each = Optional[result_type_of(work)] if step.tolerated_failures else result_type_of(work)  # noqa: UP045
        self._note_output(name, list[each])  # type: ignore[valid-type]
        return self._add(name, step, types.ListType(result))

    @overload
    def map_pages(
        self,
        name: str,
        work: Work[In, Out],
        source: Handler[PageRequest[Query], ItemPage[In]] | str,
        query: Given[Query, Nothing],
        *,
        tolerated_failures: int = 0,
        **options: Unpack[MapOptions[In, Out]],
    ) -> MapCounts: ...
    @overload
    def map_pages(
        self,
        name: str,
        work: Work[In, Out],
        source: Handler[PageRequest[Query], ItemPage[Item]] | str,
        query: Given[Query, Nothing],
        *,
        input: Callable[[Item], In],
        tolerated_failures: int = 0,
        **options: Unpack[MapOptions[In, Out]],
    ) -> MapCounts: ...
    def map_pages(self, name: str, work: Any, source: Any, query: Any, **options: Any) -> Any:
        """Runs a handler or child for each item that `source` lists for `query`, a page at a time."""
        shape = shapes.shape_of(wrapped_result(source, ItemPage, "A map's source returns ItemPage[...]"))
        item = Value(reference("item"), shape, "item", IN_REPEAT)
        if options.get("input") is None:
            inputs.check_shape(work, shape, item.label)
        inputs.check_members(source, "the request", input=value_of(query).shape)
        step = self._map(work, item, options, source=extra_task(source, options, input=self._once.input(query)))
        self._note_output(name, MapCounts)
        return self._add(name, step, shapes.shape_of(MapCounts))

    @overload
    def loop(
        self,
        name: str,
        work: Work[Out, Out],
        state: Out,
        *,
        until: Callable[[Out], bool],
        max_iterations: int,
        compensate: Handler[Compensation[Out, Out], Any] | str | None = None,
        **options: Unpack[RepeatOptions[Out]],
    ) -> Out: ...
    @overload
    def loop(
        self,
        name: str,
        work: Work[In, Out],
        state: Out,
        *,
        input: Callable[[Out], In],
        until: Callable[[Out], bool],
        max_iterations: int,
        compensate: Handler[Compensation[Out, Out], Any] | str | None = None,
        **options: Unpack[RepeatOptions[In]],
    ) -> Out: ...
    def loop(self, name: str, work: Any, state: Any, *, until: Any, max_iterations: int, **options: Any) -> Any:
        """Repeats a handler or child, whose result is the next state, until `until(state)` holds after a run."""
        if not _is_function(until):
            raise BuildError("until takes a function of the loop's state, such as until=lambda state: state.done")
        shape = result_of(work)
        current = Value(reference("state"), shape, "state", IN_REPEAT, value_of(state).omits_defaults)
        if options.get("input") is None:
            state = inputs.checked(work, state, True)
            inputs.check_shape(work, shape, current.label)
        else:
            compatibility.check(value_of(state).shape, shape, value_of(state).label, "The loop")
        step = wire.LoopStep(
            **self._repeat(work, current, options),
            **fixed(max_iterations=max_iterations),
            state=self._once.expression(state),
            until=self._each.expression(
                reference_to(boolean(self._checker.call_for_items(until, reference_to(current)), "until"))
            ),
        )
        self._note_output(name, result_type_of(work))
        return self._add(name, step, shape)

    def _map(self, work: object, item: Value, options: dict[str, Any], **origin: Any) -> wire.MapStep:
        bounds = fixed(**{option: options.pop(option, None) for option in ("concurrency", "tolerated_failures")})
        return wire.MapStep(**self._repeat(work, item, options), **bounds, **origin)

    def _repeat(self, work: object, current: Value, options: dict[str, Any]) -> dict[str, Any]:
        """The fields for the task or child that is made from each item or state."""
        make_input, compensate = options.pop("input", None), options.pop("compensate", None)
        if make_input is not None and not _is_function(make_input):
            raise BuildError("input takes a function of the item or state, such as input=lambda item: item.id")
        input = self._checker.call_for_items(make_input, reference_to(current)) if make_input else None
        argument: object = reference_to(value_of(input) if make_input else current)
        options = {
            option: self._checker.call_for_items(given, argument) if _is_function(given) else given
            for option, given in options.items()
        }
        if not isinstance(work, ChildWorkflow):
            target = handler_fields(work, options)
        elif for_tasks := options.keys() - {"business_key", "arguments"}:
            raise BuildError(f"{min(for_tasks)} does not apply to a child workflow: set it on the child's own steps")
        else:
            target = self._child(work, None)
        given = reference_to(value_of(inputs.checked(work, input, True))) if make_input else OMITTED
        return target | self._each.work(work, given, compensate, options)


def _is_function(thing: object) -> bool:
    return callable(thing) and not isinstance(thing, Reference)
