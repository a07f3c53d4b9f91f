"""Compares a value with what was read from its JSON, and names the part that changed."""

from collections.abc import Collection, Hashable
from datetime import UTC, datetime
from decimal import Decimal
from difflib import get_close_matches
from enum import Enum
from types import NoneType
from typing import Any, NamedTuple, get_args

from msgspec import Raw, Struct

from orbit_sdk.codec import models
from orbit_sdk.codec.annotations import (
    by_annotation,
    class_of,
    extra_fields,
    fields_of,
    is_model,
    is_union,
    parts_of,
    unwrap,
)
from orbit_sdk.codec.errors import EncodeError, step_to
from orbit_sdk.codec.reading import DICTS, LISTS
from orbit_sdk.codec.writing import SEQUENCES, SETS

MASKED = "A secret is written as asterisks: pass a reference to it, or its text in a `str` if it may be stored"
_UNALTERED = "see that no validator, serializer or `exclude` alters it"
_SCALARS = (str, int, float, bool, NoneType)


def is_equal(sent: Any, got: Any) -> bool:
    try:
        return bool(sent == got)
    except Exception:  # As a signalling NaN does.
        return False


class Comparison(NamedTuple):
    """Beyond equality, it lets JSON become the type that reads it, and a record or a tuple become its JSON."""

    # The classes that the annotation names. An instance of one must arrive as that class.
    named: Collection[Any]
    # The members of its unions. A `str` is not the JSON of a Decimal where the annotation says `Decimal | str`.
    choices: Collection[Any]
    # False if one of them has an `==` that passes over some fields.
    trusts_equality: bool
    # False if some part of the annotation is `Any` or a bare container.
    is_fully_typed: bool
    # As for `Codec.encode`.
    relayed: bool = False
    # Here any value, such as a Decimal, may arrive as its JSON. That ends inside a record that arrives as itself.
    as_json: bool = False
    always_as_json: bool = False
    # Here the value is a field of a record that arrives as itself, so nothing of it may be left out.
    in_record: bool = False
    # Here the sender gave plain JSON for a record, so what its validators make of that is what was meant.
    validated: bool = False

    def check(self, sent: Any, got: Any, step: str = "") -> None:
        if (self.trusts_equality and is_equal(sent, got)) or isinstance(sent, Raw) or isinstance(got, Raw):
            return
        try:
            if got is None and sent is not None and self.in_record and not self.validated:
                raise EncodeError(f"A value of type {type(sent).__name__} would arrive as None: {_UNALTERED}")
            if isinstance(sent, SEQUENCES + SETS):
                self._check_items(sent, got)
            elif isinstance(sent, dict):
                self._check_dict(sent, got)
            elif fields_of(type(sent)) is not None:
                self._check_record(sent, got)
            elif not (is_equal(sent, got) or self._allows_scalar(sent, got)):
                raise _changed(sent, got)
        except EncodeError as error:
            error.under(step)
            raise

    def _allows_scalar(self, sent: Any, got: Any) -> bool:
        if type(sent) in _SCALARS:
            rounded = type(sent) is int and type(got) is float
            is_read = type(got) not in _SCALARS and type(sent) not in self.choices
            return is_read or (self.validated and not rounded)
        if type(got) in _SCALARS:
            # Base64 must not pass for the text that a `str` was meant to hold.
            is_misread = type(sent) in self.choices or (type(sent) is bytes and self.is_fully_typed)
            return self.as_json and not is_misread and not models.is_secret(sent)
        if isinstance(sent, Enum) and isinstance(got, Enum):
            return type(sent) not in self.named and is_equal(sent.value, got.value)
        if isinstance(sent, Decimal) and isinstance(got, Decimal):
            return sent.as_tuple() == got.as_tuple()
        return self.relayed and _is_same_instant(sent, got)

    def _check_items(self, sent: Any, got: Any) -> None:
        if hasattr(sent, "_fields") and hasattr(got, "_fields") and type(sent) is not type(got):
            self._refuse_other_class(sent, got)
        if not isinstance(got, SEQUENCES + SETS):
            if getattr(got, "__pydantic_root_model__", False):
                self._replace(validated=True).check(sent, got.root)
        elif isinstance(got, SETS):
            # No item can be paired with what it became, so each must be there unless it is plain JSON that was read.
            kinds = set(map(type, got))
            converted = {*_SCALARS, list, dict} if self.validated else {*_SCALARS, list, dict} - kinds
            if not all(type(item) in converted or (isinstance(item, Hashable) and item in got) for item in sent):
                raise _changed(sent, got)
        elif isinstance(sent, SETS) and not self.as_json:
            raise _changed(sent, got)
        elif len(sent) == len(got) or (hasattr(got, "_fields") and len(sent) < len(got)):
            for index, pair in enumerate(zip(sent, got, strict=False)):
                self.check(*pair, f"[{index}]")
        elif not self.validated:
            raise _changed(sent, got)

    def _check_dict(self, sent: dict[Any, Any], got: Any) -> None:
        if getattr(got, "__pydantic_root_model__", False):
            self._replace(validated=True).check(sent, got.root)
        elif not isinstance(got, dict):
            self._check_fields(sent, got)
        elif len(sent) == len(got) and any(type(key) is not str for key in (*sent, *got)):
            for (key, item), (got_key, got_item) in zip(sent.items(), got.items(), strict=True):
                is_read = type(key) is str and type(got_key) is not str
                if not (is_read or self.as_json or is_equal(key, got_key) or self._allows_scalar(key, got_key)):
                    raise _changed(key, got_key, "A key")
                self.check(item, got_item, step_to(key))
        else:
            for key, item in sent.items():
                if key in got:
                    self.check(item, got[key], step_to(key))
                elif not (self.validated or (self.as_json and not self.in_record)):
                    raise EncodeError("The type has no such key, so it would be dropped: leave it out", step_to(key))

    def _check_record(self, sent: Any, got: Any) -> None:
        kind = type(sent)
        fields = fields_of(kind) or ()
        if kind is not type(got):
            if fields_of(type(got)) is not None and not isinstance(got, tuple):
                self._refuse_other_class(sent, got)
                self._check_fields({field.key: getattr(sent, field.name, None) for field in fields}, got)
            return
        # A generic struct such as `Done` or `ItemPage` only carries other values, and says nothing of their types.
        is_carrier = issubclass(kind, Struct) and bool(getattr(kind, "__parameters__", ()))
        as_json = self.always_as_json or (self.as_json and is_carrier)
        inside = self._replace(as_json=as_json, in_record=self.in_record or not is_carrier, validated=False)
        for field in fields:
            inside.check(getattr(sent, field.name, None), getattr(got, field.name, None), f".{field.name}")
        if is_model(kind):
            inside.check(sent.model_extra or {}, got.model_extra or {})
            _check_private_attributes(sent, got)

    def _refuse_other_class(self, sent: Any, got: Any) -> None:
        if isinstance(sent, type(got)) or type(sent) in self.named:
            raise _changed(sent, got)

    def _check_fields(self, sent: dict[Any, Any], got: Any) -> None:
        """`sent` spells out the record `got`. It may have keys to spare, but none that looks meant for a field."""
        inside = self._replace(validated=True)
        fields = fields_of(type(got)) or ()
        left_out: dict[str, str] = {}
        for field in fields:
            key = next((key for key in (*field.keys[1:], field.key) if key in sent), None)
            if key is not None:
                inside.check(sent[key], getattr(got, field.name, None), step_to(key))
            elif not field.required and field.name not in getattr(got, "model_fields_set", ()):
                left_out |= {_folded(field.name): field.key, _folded(field.key): field.key}
        if not left_out or extra_fields(type(got)) == "allow":
            return
        for key in sent.keys() - {key for field in fields for key in field.keys}:
            for meant in get_close_matches(_folded(str(key)), left_out, 1, 0.85):
                kind, field_key = type(got).__name__, left_out[meant]
                reason = f"{kind} has no such key, and would use its default for `{field_key}`: rename the key"
                raise EncodeError(reason, step_to(key))


@by_annotation
def comparison_for(annotation: Any) -> Comparison:
    parts = [bare for bare, _ in parts_of(annotation)]
    unions = [
        [unwrap(member)[0] for member in get_args(part) if member is not NoneType] for part in parts if is_union(part)
    ]
    classes = list(map(class_of, parts))
    choices = [member for union in unions if len(union) > 1 for member in union]
    is_fully_typed = not any(
        part is Any or (class_of(part) in (*LISTS, *DICTS) and not get_args(part)) for part in parts
    )
    return Comparison(classes, choices, not any(map(_has_own_equality, classes)), is_fully_typed)


def _has_own_equality(kind: Any) -> bool:
    if fields_of(kind) is None:
        return False
    code = getattr(kind.__eq__, "__code__", None)
    is_written = code and not code.co_filename.startswith("<") and not kind.__eq__.__module__.startswith("pydantic.")
    return bool(is_written) or not all(field.compare for field in getattr(kind, "__dataclass_fields__", {}).values())


def _folded(name: str) -> str:
    return name.replace("_", "").lower()


def _check_private_attributes(sent: Any, got: Any) -> None:
    """One that each instance makes for itself, such as a lock or a client, is no part of the value."""
    for name, declared in sent.__private_attributes__.items():
        mine, theirs = getattr(sent, name, None), getattr(got, name, None)
        has_no_equality = type(mine) is type(theirs) and not any(
            "__eq__" in vars(base) for base in type(mine).__mro__[:-1]
        )
        if not (is_equal(mine, theirs) or has_no_equality or declared.default_factory):
            raise EncodeError("A private attribute is not written: make it a field", f".{name}")


def _is_same_instant(sent: Any, got: Any) -> bool:
    """Python holds a time that a change of clocks repeats or skips to be unequal to any time in another zone."""
    if not (isinstance(sent, datetime) and isinstance(got, datetime) and sent.tzinfo and got.tzinfo):
        return False
    return sent.astimezone(UTC) == got.astimezone(UTC)


def _changed(sent: Any, got: Any, subject: str = "A value") -> EncodeError:
    name, other = type(sent).__name__, type(got).__name__
    if models.is_secret(sent):
        return EncodeError(MASKED)
    if _is_same_instant(sent, got):
        return EncodeError("A time that its zone repeats or skips would not arrive equal: convert it to UTC")
    if type(sent) is type(got):
        return EncodeError(f"{subject} of type {name} would arrive changed: {_UNALTERED}")
    fix = f"annotate it as {name}, apart from any type that reads the same JSON, or convert it first"
    return EncodeError(f"{subject} of type {name} would arrive as {other}: {fix}")
