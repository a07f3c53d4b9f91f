"""Whether an input fits a handler, also when parts of it are not known yet. Only a proven mismatch counts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jsonschema_rs
import msgspec
from msgspec import inspect as types

from orbit.cli.deploy.result_types import Gap, json_type, members_of
from orbit_sdk import codec
from orbit_sdk.flow import shapes
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.handlers.handler import Callee

Schema = dict[str, Any]

ANYTHING: Schema = {}
MOST_DEPTH = 8  # Of an invented value, since a type may contain itself
STAND_INS: dict[str, Any] = {"string": "1", "integer": 1, "number": 1.0, "boolean": True, "null": None, "object": {}}
FORMATS = {
    "date-time": "2030-01-01T00:00:00Z",
    "date": "2030-01-01",
    "time": "00:00:00Z",
    "duration": "PT1S",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_INDEX = re.compile(r"\[\d+\]")
_PATH = re.compile(r"`(\$[^`]*)`")


@dataclass
class Trial:
    """A value with stand-ins for its unknown parts, at `invented`. A misfit is a path and what is wrong there."""

    value: Any
    misfits: list[tuple[str, str]] = field(default_factory=list)
    invented: list[str] = field(default_factory=list)

    def take(self, inner: "Trial") -> Any:
        self.misfits += inner.misfits
        self.invented += inner.invented
        return inner.value


class InputType:
    def __init__(self, callee: Callee) -> None:
        self._callee = callee
        self._validators: dict[int, Any] = {}
        self._gaps: dict[tuple[Gap, int, str], Trial] = {}

    def refusal(self, data: bytes | msgspec.Raw) -> str | None:
        """Why a worker would refuse the input, if it would."""
        try:
            self._callee.arguments(data)
        except codec.DecodeError as error:
            return _INDEX.sub("[*]", " ".join(str(error).split()))
        except Exception as error:  # From a type's own validator, whose message may quote the value.
            return f"reading it raises {type(error).__name__}"
        return None

    def mismatch(self, value: Any) -> str | None:
        """`refusal` for a value that may have gaps.

        The schema tells which parts are at fault. The worker's decoder has the last word, as it may be more lenient.
        """
        if not _has_gap(value):
            return self.refusal(msgspec.json.encode(value))
        if not self.schema:
            return None
        trial = self._fit(value, self.schema, "$", 0)
        if (refusal := self.refusal(msgspec.json.encode(trial.value))) is None:
            return None
        for path, problem in trial.misfits:
            if self._is_schema_exact or _last_name(path) in refusal:
                return f"`{path}` {problem}"
        # A stand-in may be what the decoder refuses, so only a complaint about a known part counts.
        named = _PATH.findall(refusal)
        is_known = named and not any(_overlap(path, gap) for path in named for gap in trial.invented)
        return refusal if is_known else None

    @cached_property
    def schema(self) -> Schema | None:
        """It is empty if anything fits, and None if the type has none."""
        try:
            return shapes.schema_of(self._callee.input_type) if self._callee.parameter else {}
        except (BuildError, TypeError, RuntimeError):
            return None

    @cached_property
    def _is_schema_exact(self) -> bool:
        """Pydantic takes more than its schema says, such as "5" for an int. It also names every field at fault."""
        try:
            msgspec.json.schema(self._callee.input_type)
        except TypeError:
            return False
        return True

    def _fit(self, value: Any, schema: Schema, path: str, depth: int) -> Trial:
        schema = self._resolved(schema)
        if isinstance(value, Gap):
            return self._fit_gap(value, schema, path, depth)
        if not _has_gap(value) and self._is_valid(value, schema):
            return Trial(value)
        if options := _options(schema):
            alike = [each for each in map(self._resolved, options) if _allows(each, _type_of(value))]
            if len(alike) != 1 and not (alike and _has_gap(value)):
                return _misfit(value, path, "is of none of the types that it may have")
            return _best(self._fit(value, each, path, depth) for each in alike)
        if not _allows(schema, _type_of(value)):
            return _misfit(value, path, f"is {_type_of(value)}, and must be {schema['type']}")
        if isinstance(value, dict):
            return self._fit_object(value, schema, path, depth)
        if isinstance(value, list):
            trial, fixed = Trial(None), schema.get("prefixItems", [])
            inner = [*fixed, *[schema.get("items") or {}] * len(value)]
            trial.value = [
                trial.take(self._fit(*pair, f"{path}[*]", depth)) for pair in zip(value, inner, strict=False)
            ]
            return trial
        return Trial(value, [(path, "has a value that its type does not allow")])

    def _fit_object(self, value: dict[str, Any], schema: Schema, path: str, depth: int) -> Trial:
        declared, others = schema.get("properties", {}), schema.get("additionalProperties", {})
        trial = Trial(
            {}, [(f"{path}.{name}", "is missing") for name in schema.get("required", ()) if name not in value]
        )
        # Known members go first, since a decoder may stop at the first stand-in that it refuses.
        for name, member in sorted(value.items(), key=lambda item: _has_gap(item[1])):
            if name not in declared and others is False:
                trial.misfits.append((f"{path}.{name}", "is not a field of the type"))
            # The keys of a mapping are values too, so they stay out of paths.
            inner = (declared[name], f"{path}.{name}") if name in declared else (others, f"{path}[...]")
            trial.value[name] = trial.take(self._fit(member, *inner, depth))
        return trial

    def _fit_gap(self, gap: Gap, schema: Schema, path: str, depth: int) -> Trial:
        """It fits if any of its shapes can."""
        key = gap, id(schema), path
        if depth == 0 and key in self._gaps:
            return self._gaps[key]
        options = [self._resolved(each) for each in _options(schema)] or [schema]
        best = _best(self._fit_shape(shape, each, path, depth + 1) for shape in gap.shapes for each in options)
        source = f" in the result of {gap.source}" if gap.source else ""
        trial = Trial(best.value, [(at, problem + source) for at, problem in best.misfits], [path])
        if depth == 0:
            self._gaps[key] = trial
        return trial

    def _fit_shape(self, shape: shapes.Shape, schema: Schema, path: str, depth: int) -> Trial:
        def gap(inner: shapes.Shape) -> Gap:
            return Gap(tuple(shapes.variants(inner)))

        members, kind = members_of(shape), "object" if isinstance(shape, types.DictType) else json_type(shape)
        if depth < MOST_DEPTH and schema.keys() & {"type", "enum", "const"}:
            if members and all(isinstance(name, str) for name in members):
                return self._fit({name: gap(member) for name, member in members.items()}, schema, path, depth)
            if isinstance(shape, types.CollectionType) and "prefixItems" not in schema:
                return self._fit([gap(shape.item_type)], schema, path, depth)
            if isinstance(shape, types.LiteralType):
                return _best(self._fit(each, schema, path, depth) for each in shape.values)
            if kind and not _allows(schema, kind):
                return Trial(STAND_INS[kind], [(path, f"is {kind}, and must be {schema['type']}")])
        return Trial(self._invent(schema, 0))

    def _invent(self, schema: Schema, depth: int) -> Any:
        """A value that is likely to fit."""
        schema = self._resolved(schema)
        kind = schema.get("type")
        if depth > MOST_DEPTH or any(each.get("type") == "null" for each in _options(schema)):
            return None
        if options := _options(schema):
            return self._invent(options[0], depth + 1)
        if "const" in schema or "enum" in schema:
            return schema["const"] if "const" in schema else schema["enum"][0]
        if kind == "object":
            declared = schema.get("properties", {})
            return {name: self._invent(declared.get(name, {}), depth + 1) for name in schema.get("required", ())}
        if kind == "array":
            least = [schema.get("items") or {}] * min(schema.get("minItems", 0), 100)
            return [self._invent(each, depth + 1) for each in schema.get("prefixItems", least)]
        if kind == "string":
            return FORMATS.get(schema.get("format", ""), "1" * min(schema.get("minLength", 1), 1000))
        if kind in ("integer", "number"):
            return schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
        return STAND_INS.get(str(kind))

    def _resolved(self, schema: Schema | bool) -> Schema:
        if isinstance(schema, bool):
            return ANYTHING
        while "$ref" in schema and self.schema:
            schema = self.schema["$defs"][schema["$ref"].rpartition("/")[2]]
        return schema or ANYTHING

    def _is_valid(self, value: Any, schema: Schema) -> bool:
        if id(schema) not in self._validators:
            whole = schema | {"$defs": (self.schema or {}).get("$defs", {})}
            try:
                self._validators[id(schema)] = jsonschema_rs.validator_for(whole, offline=True)
            except ValueError:  # Such as a pattern that only Python reads. The decoder still judges the value.
                self._validators[id(schema)] = jsonschema_rs.validator_for(True)
        return bool(self._validators[id(schema)].is_valid(value))


def _misfit(value: Any, path: str, problem: str) -> Trial:
    without_gaps = msgspec.json.decode(msgspec.json.encode(value, enc_hook=lambda gap: None))
    return Trial(without_gaps, [(path, problem)], [path])


def _best(trials: Iterator[Trial]) -> Trial:
    """The first that fits, or else the one that comes nearest."""
    failed = []
    for trial in trials:
        if not trial.misfits:
            return trial
        failed.append(trial)
    return min(failed, key=lambda trial: (-trial.misfits[0][0].count("."), len(trial.misfits)))


def _options(schema: Schema) -> list[Schema]:
    return list(schema.get("anyOf") or schema.get("oneOf") or ())


def _allows(schema: Schema, kind: str) -> bool:
    allowed = schema.get("type", kind)
    return kind == allowed or isinstance(allowed, list) or (kind, allowed) == ("integer", "number")


def _type_of(value: Any) -> str:
    names = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}
    return names.get(type(value), "null")


def _has_gap(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_gap, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Gap)


def _last_name(path: str) -> str:
    return re.sub(r"\[[*.]+\]", "", path).rpartition(".")[2].removeprefix("$")


def _overlap(left: str, right: str) -> bool:
    """Whether one path leads into the other."""
    shorter, longer = sorted((left, right), key=len)
    return longer.startswith(shorter) and longer[len(shorter) :][:1] in ("", ".", "[")
