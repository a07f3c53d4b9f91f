"""The JSON Schema that a step's signal must fit."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jsonschema_rs
import msgspec
from msgspec import Raw

from orbit.domain import values
from orbit.domain.base import Refused
from orbit.domain.definitions.formats import FORMATS, KEYWORDS, ExactType

# Look-around needs an engine that backtracks. These two bound the time for which it can hold up the node.
MOST_BACKTRACKS = 2_000
MAX_BACKTRACKED_BYTES = 64 << 10


class PayloadSchema:
    def __init__(self, schema: Raw, where: str) -> None:
        """`where` names the step in a refusal."""
        document = values.decode(values.checked(schema, f"{where}: schema"))
        if not isinstance(document, dict | bool):
            raise Refused("INVALID_ARGUMENT", f"{where}: `schema` must be a JSON Schema object")
        self._document = document
        self._backtracks = False
        try:
            try:
                self._validator = self._compile(KEYWORDS)
            except jsonschema_rs.ValidationError:  # It may be a pattern that cannot run in linear time.
                self._backtracks = True
                self._validator = self._compile(KEYWORDS)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            reason = f"`schema` is not a valid, self-contained JSON Schema: {str(error)[:300]}"
            raise Refused("INVALID_ARGUMENT", f"{where}: {reason}") from None

    def mismatch(self, payload: bytes) -> str | None:
        """Says where and how the payload does not fit, and nothing of what it holds. Gives None if it fits."""
        if self._backtracks and len(payload) > MAX_BACKTRACKED_BYTES:
            return "at /: it is over 64 KiB, the limit for a schema that has look-around or a back-reference"
        whole_floats = []

        def read_float(text: str) -> float:
            if (number := float(text)).is_integer():
                whole_floats.append(number)
            return number

        instance = msgspec.json.Decoder(float_hook=read_float).decode(payload)
        try:  # Unlike `iter_errors`, this stops at the first: a large payload can have hundreds of thousands.
            self._validator.validate(instance)
            if whole_floats:  # JSON Schema lets 1.0 pass for an integer, and no reader of an integer does.
                self._exact_validator.validate(instance)
        except jsonschema_rs.ValidationError as error:
            return f"at /{'/'.join(map(self._step, error.instance_path))}: {_reason(error)}"
        return None

    def _compile(self, keywords: dict[str, Any]) -> Any:
        fancy = jsonschema_rs.FancyRegexOptions(backtrack_limit=MOST_BACKTRACKS)
        return jsonschema_rs.validator_for(
            self._document,
            offline=True,
            mask="the value",
            validate_formats=True,
            formats=FORMATS,
            keywords=keywords,
            pattern_options=fancy if self._backtracks else jsonschema_rs.RegexOptions(),
        )

    @cached_property
    def _exact_validator(self) -> Any:
        """Slower than the other, since it checks types in Python."""
        return self._compile(KEYWORDS | {"type": ExactType})

    @cached_property
    def _field_names(self) -> set[str]:
        return set(_property_names(self._document))

    def _step(self, part: str | int) -> str:
        """A key that the schema does not name is the sender's data."""
        return str(part) if isinstance(part, int) or part in self._field_names else "*"


def _property_names(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict) and isinstance(properties := schema.get("properties"), dict):
        yield from properties
    for member in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _property_names(member)


def _reason(error: jsonschema_rs.ValidationError) -> str:
    # The mask hides values, and not keys.
    if error.kind.name == "propertyNames":
        return "a key does not fit `propertyNames`"
    if error.kind.name in ("additionalProperties", "unevaluatedProperties"):
        return "it has a field that the schema does not list"
    return error.message
