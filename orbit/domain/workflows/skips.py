"""The output that a person gives to a step that they skip: whether it fits, and whether it can still be corrected."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw

from orbit.domain import values
from orbit.domain.base import Refused, cut
from orbit.domain.definitions.expressions import encode
from orbit.domain.definitions.schemas import PayloadSchema
from orbit.domain.workflows import interpreter
from orbit.domain.workflows.records import Activation
from orbit.domain.workflows.run import Run

# What these refer to may be missing, or never be evaluated.
CONDITIONAL = {"$first", "$if", "$and", "$or", "$literal"}
FIX = "Correct it, or pass `force` to use it as it is"


def check_output(run: Run, step: Activation, output: bytes) -> None:
    """A wrong output would fail a later step, and so undo the workflow. One that nothing reads may be left out."""
    if step.undo or (output == values.NULL and run.instance.code is None and step.name not in run.plan.read_steps):
        return
    name, schema = run.shown(step.name), run.output_schema(step.name)
    if schema and (mismatch := PayloadSchema(Raw(schema), f"step {name!r}").mismatch(output)):
        raise Refused("INVALID_ARGUMENT", f"`output` does not fit step {name!r} {cut(mismatch, 1024)}. {FIX}")
    if run.instance.code is not None:
        return
    given = values.decode(output)
    for reader, expressions in _certain_readers(run, step.name):
        for path in _paths(values.decode(encode(expressions)), step.name):
            if not _has(given, path):
                where = "/".join(map(str, path))
                raise Refused("INVALID_ARGUMENT", f"`output` has nothing at /{where}, which {reader} reads. {FIX}")


def misled_by(run: Run, skipped: Activation) -> list[Activation]:
    """The steps that could not use its output, and run again with a corrected one. Refuses if a step has used it."""
    misled = []
    for node in run.plan.nodes[skipped.name].dependents:
        if skipped.name not in node.reads or (step := run.steps.get(node.name)) is None:
            continue
        is_open = step.unfit if step.state == "ACTIVE" else step.state not in node.passes
        has_progress = step.child_left not in (None, "nothing") or (step.map_progress and step.map_progress.next)
        if not is_open or has_progress or interpreter.left_effects(step):
            raise Refused("CONFLICT", f"step {step.name!r} has used the output of {skipped.name!r}, so that is final")
        if step.state != "CANCELLED":  # One that was stopped starts again when the instance does.
            misled.append(step)
    return misled


def _certain_readers(run: Run, name: str) -> Iterator[tuple[str, object]]:
    for node in run.plan.nodes[name].dependents:
        if name in node.reads and not node.routed_from:
            yield f"step {node.name!r}", node.step.when or node.step
    yield "the workflow's output", run.plan.definition.output or None


def _paths(expression: Any, name: str) -> Iterator[list[Any]]:
    if isinstance(expression, dict):
        if isinstance(path := expression.get("$ref"), list) and path[:2] == ["steps", name]:
            yield path[2:]
        expression = [member for key, member in expression.items() if key not in CONDITIONAL]
    for member in expression if isinstance(expression, list) else ():
        yield from _paths(member, name)


def _has(value: Any, path: list[Any]) -> bool:
    for key in path:
        if not isinstance(value, list if isinstance(key, int) else dict):
            return False
        try:
            value = value[key]
        except LookupError:
            return False
    return True
