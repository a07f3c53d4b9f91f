"""Whether an input fits a handler, also when parts of it are not known yet. Only a proven mismatch counts.

Each unknown part is a `Placeholder`. It is replaced with a sample value of its type, and the worker's own decoder is
run on the whole. If the decoder refuses it, the handler's JSON Schema shows whether a sample or the input is at fault.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import jsonschema_rs
import msgspec
from msgspec import inspect as types

from orbit.cli.deploy.result_types import Placeholder, json_type, members_of
from orbit_sdk import codec
from orbit_sdk.flow import shapes
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.handlers.parameters import Parameters

Schema = dict[str, Any]

ANYTHING: Schema = {}
MOST_DEPTH = 8  # Of a sample value, since a type may contain itself
SAMPLES: dict[str, Any] = {"string": "1", "integer": 1, "number": 1.0, "boolean": True, "null": None, "object": {}}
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
class Candidate:
    """A value with samples for its unknown parts, at the paths in `sampled`. A mismatch is a path and its problem."""

    value: Any
    mismatches: list[tuple[str, str]] = field(default_factory=list)
    sampled: list[str] = field(default_factory=list)

    def include(self, inner: "Candidate") -> Any:
        self.mismatches += inner.mismatches
        self.sampled += inner.sampled
        return inner.value


def refusal_of(read: Callable[[], object]) -> str | None:
    """Why a worker would refuse what this reads, if it would."""
    try:
        read()
    except codec.DecodeError as error:
        return _INDEX.sub("[*]", " ".join(str(error).split()))
    except Exception as error:  # From a type's own validator, whose message may quote the value.
        return f"reading it raises {type(error).__name__}"
    return None


class InputType:
    """The type of one parameter: the one with this `name`, or else the input."""

    def __init__(self, parameters: Parameters, name: str | None) -> None:
        self._read = parameters.read_input if name is None else partial(parameters.read_value, name)
        self._type = parameters.input_type if name is None else parameters.type_of(name)
        self._validators: dict[int, Any] = {}
        self._placeholders: dict[tuple[Placeholder, int, str], Candidate] = {}

    def refusal(self, data: bytes) -> str | None:
        return refusal_of(partial(self._read, data))

    def mismatch(self, value: Any) -> str | None:
        """`refusal` for a value that may have placeholders.

        The schema tells which parts are at fault. The worker's decoder decides, since it may be more lenient.
        """
        if not _has_placeholder(value):
            return self.refusal(msgspec.json.encode(value))
        if not self.schema:
            return None
        candidate = self._fit(value, self.schema, "$", 0)
        if (refusal := self.refusal(msgspec.json.encode(candidate.value))) is None:
            return None
        for path, problem in candidate.mismatches:
            if self._is_schema_exact or _last_name(path) in refusal:
                return f"`{path}` {problem}"
        # A sample may be what the decoder refuses, so only a complaint about a known part counts.
        named = _PATH.findall(refusal)
        is_known = named and not any(_overlap(path, placeholder) for path in named for placeholder in candidate.sampled)
        return refusal if is_known else None

    @cached_property
    def schema(self) -> Schema | None:
        """It is empty if anything fits, and None if the type has none."""
        try:
            return shapes.schema_of(self._type)
        except (BuildError, TypeError, RuntimeError):
            return None

    @cached_property
    def _is_schema_exact(self) -> bool:
        """Pydantic takes more than its schema says, such as "5" for an int. It also names every field at fault."""
        try:
            msgspec.json.schema(self._type)
        except TypeError:
            return False
        return True

    def _fit(self, value: Any, schema: Schema, path: str, depth: int) -> Candidate:
        schema = self._resolved(schema)
        if isinstance(value, Placeholder):
            return self._fit_placeholder(value, schema, path, depth)
        if not _has_placeholder(value) and self._is_valid(value, schema):
            return Candidate(value)
        if options := _options(schema):
            alike = [each for each in map(self._resolved, options) if _allows(each, _type_of(value))]
            if len(alike) != 1 and not (alike and _has_placeholder(value)):
                return _mismatched(value, path, "is of none of the types that it may have")
            return _best(self._fit(value, each, path, depth) for each in alike)
        if not _allows(schema, _type_of(value)):
            return _mismatched(value, path, f"is {_type_of(value)}, and must be {schema['type']}")
        if isinstance(value, dict):
            return self._fit_object(value, schema, path, depth)
        if isinstance(value, list):
            candidate, fixed = Candidate(None), schema.get("prefixItems", [])
            inner = [*fixed, *[schema.get("items") or {}] * len(value)]
            candidate.value = [
                candidate.include(self._fit(*pair, f"{path}[*]", depth)) for pair in zip(value, inner, strict=False)
            ]
            return candidate
        return Candidate(value, [(path, "has a value that its type does not allow")])

    def _fit_object(self, value: dict[str, Any], schema: Schema, path: str, depth: int) -> Candidate:
        declared, others = schema.get("properties", {}), schema.get("additionalProperties", {})
        candidate = Candidate(
            {}, [(f"{path}.{name}", "is missing") for name in schema.get("required", ()) if name not in value]
        )
        # Known members go first, since a decoder may stop at the first sample that it refuses.
        for name, member in sorted(value.items(), key=lambda item: _has_placeholder(item[1])):
            if name not in declared and others is False:
                candidate.mismatches.append((f"{path}.{name}", "is not a field of the type"))
            # The keys of a mapping are values too, so they stay out of paths.
            inner = (declared[name], f"{path}.{name}") if name in declared else (others, f"{path}[...]")
            candidate.value[name] = candidate.include(self._fit(member, *inner, depth))
        return candidate

    def _fit_placeholder(self, placeholder: Placeholder, schema: Schema, path: str, depth: int) -> Candidate:
        """It fits if any of its shapes can."""
        key = placeholder, id(schema), path
        if depth == 0 and key in self._placeholders:
            return self._placeholders[key]
        options = [self._resolved(each) for each in _options(schema)] or [schema]
        best = _best(self._fit_shape(shape, each, path, depth + 1) for shape in placeholder.shapes for each in options)
        source = f" in the result of {placeholder.source}" if placeholder.source else ""
        candidate = Candidate(best.value, [(at, problem + source) for at, problem in best.mismatches], [path])
        if depth == 0:
            self._placeholders[key] = candidate
        return candidate

    def _fit_shape(self, shape: shapes.Shape, schema: Schema, path: str, depth: int) -> Candidate:
        def placeholder(inner: shapes.Shape) -> Placeholder:
            return Placeholder(tuple(shapes.variants(inner)))

        members, kind = members_of(shape), "object" if isinstance(shape, types.DictType) else json_type(shape)
        if depth < MOST_DEPTH and schema.keys() & {"type", "enum", "const"}:
            if members and all(isinstance(name, str) for name in members):
                return self._fit({name: placeholder(member) for name, member in members.items()}, schema, path, depth)
            if isinstance(shape, types.CollectionType) and "prefixItems" not in schema:
                return self._fit([placeholder(shape.item_type)], schema, path, depth)
            if isinstance(shape, types.LiteralType):
                return _best(self._fit(each, schema, path, depth) for each in shape.values)
            if kind and not _allows(schema, kind):
                return Candidate(SAMPLES[kind], [(path, f"is {kind}, and must be {schema['type']}")])
        return Candidate(self._sample(schema, 0))

    def _sample(self, schema: Schema, depth: int) -> Any:
        """A value that is likely to fit."""
        schema = self._resolved(schema)
        kind = schema.get("type")
        if depth > MOST_DEPTH or any(each.get("type") == "null" for each in _options(schema)):
            return None
        if options := _options(schema):
            return self._sample(options[0], depth + 1)
        if "const" in schema or "enum" in schema:
            return schema["const"] if "const" in schema else schema["enum"][0]
        if kind == "object":
            declared = schema.get("properties", {})
            return {name: self._sample(declared.get(name, {}), depth + 1) for name in schema.get("required", ())}
        if kind == "array":
            least = [schema.get("items") or {}] * min(schema.get("minItems", 0), 100)
            return [self._sample(each, depth + 1) for each in schema.get("prefixItems", least)]
        if kind == "string":
            return FORMATS.get(schema.get("format", ""), "1" * min(schema.get("minLength", 1), 1000))
        if kind in ("integer", "number"):
            return schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
        return SAMPLES.get(str(kind))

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


def _mismatched(value: Any, path: str, problem: str) -> Candidate:
    with_nulls = msgspec.json.decode(msgspec.json.encode(value, enc_hook=lambda placeholder: None))
    return Candidate(with_nulls, [(path, problem)], [path])


def _best(candidates: Iterator[Candidate]) -> Candidate:
    """The first that fits, or else the one that comes nearest."""
    failed = []
    for candidate in candidates:
        if not candidate.mismatches:
            return candidate
        failed.append(candidate)
    return min(failed, key=lambda candidate: (-candidate.mismatches[0][0].count("."), len(candidate.mismatches)))


def _options(schema: Schema) -> list[Schema]:
    return list(schema.get("anyOf") or schema.get("oneOf") or ())


def _allows(schema: Schema, kind: str) -> bool:
    allowed = schema.get("type", kind)
    return kind == allowed or isinstance(allowed, list) or (kind, allowed) == ("integer", "number")


def _type_of(value: Any) -> str:
    names = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}
    return names.get(type(value), "null")


def _has_placeholder(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_placeholder, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Placeholder)


def _last_name(path: str) -> str:
    return re.sub(r"\[[*.]+\]", "", path).rpartition(".")[2].removeprefix("$")


def _overlap(left: str, right: str) -> bool:
    """Whether one path leads into the other."""
    shorter, longer = sorted((left, right), key=len)
    return longer.startswith(shorter) and longer[len(shorter) :][:1] in ("", ".", "[")
