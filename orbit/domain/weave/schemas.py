"""The JSON Schema that a step's signal must fit."""

import jsonschema_rs
from msgspec import Raw

from orbit.domain import values
from orbit.domain.base import Refused


class PayloadSchema:
    def __init__(self, schema: Raw, where: str) -> None:
        """`where` names the step in a refusal."""
        document = values.decode(values.checked(schema, f"{where}: schema"))
        if not isinstance(document, dict | bool):
            raise Refused("INVALID_ARGUMENT", f"{where}: `schema` must be a JSON Schema object")
        try:  # It fetches nothing, and its patterns run in linear time.
            patterns = jsonschema_rs.RegexOptions()
            self._validator = jsonschema_rs.validator_for(document, offline=True, pattern_options=patterns)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            reason = f"`schema` is not a valid, self-contained JSON Schema: {str(error)[:300]}"
            raise Refused("INVALID_ARGUMENT", f"{where}: {reason}") from None

    def mismatch(self, payload: bytes) -> str | None:
        """Says where and how the payload does not fit, or gives None if it fits."""
        try:  # Unlike `iter_errors`, this stops at the first: a large payload can have hundreds of thousands.
            self._validator.validate(values.decode(payload))
        except jsonschema_rs.ValidationError as error:
            return f"at /{'/'.join(map(str, error.instance_path))}: {error.message}"
        return None
