"""Values of which some parts do not exist yet."""

from collections.abc import Iterable

from msgspec import Raw, Struct
from msgspec.structs import replace

from orbit.domain import arguments, values
from orbit.domain.definitions.expressions import FALSE, TRUE, Fault, Missing, children, encode, join
from orbit_sdk.wire.common import MAX_NESTING, MAX_VALUE_BYTES
from orbit_sdk.wire.forecasts import Array, FirstOf, FutureCall, Known, ListOf, Object, OneOf, Part, Result, Unknown

UNKNOWN, TEXT, INTEGER, BOOLEAN = Unknown(), Unknown(("string",)), Unknown(("integer",)), Unknown(("boolean",))
NOTHING = Known(Raw(values.NULL))
PART_BYTES = 64  # About what a part takes in a reply, besides its value
MOST_BYTES = 2 * MAX_VALUE_BYTES


def known(text: bytes) -> Known:
    return Known(Raw(text))


def object_of(members: dict[str, Part]) -> Part:
    texts = texts_of(members.values())
    if texts is None:
        return Object(members)
    return known(join(b"{", (encode(key) + b":" + text for key, text in zip(members, texts, strict=True)), b"}"))


def one_of(options: list[Part]) -> Part:
    if not options:
        raise Missing("there is no value")
    return options[0] if len(options) == 1 else OneOf(options)


def truth_of(part: Part) -> bool | None:
    if not isinstance(part, Known):
        return None
    if (text := bytes(part.value)) not in (TRUE, FALSE):
        raise Fault("WRONG_TYPE", "a condition is neither true nor false")
    return text == TRUE


def member(part: Part, key: str | int | None) -> Part:
    """What is at `key`, or with None at any place of a list. Raises `Missing` if there is surely nothing."""
    match part:
        case Unknown():
            return UNKNOWN
        case Result():
            return replace(part, path=(*part.path, key))
        case ListOf() if not isinstance(key, str):
            return part.item
        case OneOf() | FirstOf():
            found = list[Part]()
            for option in part.options:
                try:
                    found.append(member(option, key))
                except Missing:
                    continue
            return replace(part, options=found) if len(found) > 1 else one_of(found)
        case _ if key is None:
            return one_of(list(items_of(part) or ()))
    try:
        if isinstance(part, Known):
            return known((children(bytes(part.value)) or {})[key])  # type: ignore[index]
        return (part.members if isinstance(part, Object) else part.items if isinstance(part, Array) else {})[key]  # type: ignore[index]
    except (LookupError, TypeError):
        raise Missing("a reference finds nothing") from None


def items_of(part: Part, start: int = 0) -> Iterable[Part] | None:
    """A list's items from `start` on, if it is known how many there are."""
    if isinstance(part, Known):
        items = children(bytes(part.value))
        return map(known, items[start:]) if isinstance(items, list) else ()
    return part.items[start:] if isinstance(part, Array) else None


def size_of(part: Part) -> int:
    """About its size in a reply. It stops counting past MOST_BYTES, as one part can be shared many times over."""
    size, level = 0, [part]
    for _ in range(2 * MAX_NESTING):
        size += sum(PART_BYTES + (len(each.value) if isinstance(each, Known) else _names_size(each)) for each in level)
        if size > MOST_BYTES or not (level := [inner for each in level for inner in parts_in(each)]):
            return size
    return MOST_BYTES + 1


def bounded(part: Part) -> Part:
    return part if isinstance(part, Known) or size_of(part) <= MOST_BYTES else UNKNOWN


def parts_in(part: Part) -> Iterable[Part]:
    match part:
        case Object():
            return part.members.values()
        case Array():
            return part.items
        case ListOf():
            return (part.item,)
        case OneOf() | FirstOf():
            return part.options
    return ()


def _names_size(part: Part) -> int:
    if isinstance(part, Result):
        return len(encode(part))
    return sum(map(len, part.members)) if isinstance(part, Object) else 0


def texts_of(parts: Iterable[Part]) -> list[bytes] | None:
    """Their JSON, if all are known."""
    listed = list(parts)
    texts = [bytes(part.value) for part in listed if isinstance(part, Known)]
    return texts if len(texts) == len(listed) else None


class Given(Struct, frozen=True):
    """The input and arguments of a call. None is a part that is left out."""

    input: Part | None
    arguments: dict[str, Part] | None = None

    def call(
        self, handler: str, version: int, queue: str, step: tuple[str, ...] = (), reconciling: bool = False
    ) -> FutureCall:
        input = NOTHING if self.input is None else self.input
        return FutureCall(
            handler,
            version,
            queue,
            input,
            step,
            reconciling,
            self.arguments,
            self.input is not None or self.arguments is None,
        )


def given(input: Raw, named: Raw) -> Given:
    by_name: dict[str, Part] = {name: Known(value) for name, value in arguments.members(named or b"{}").items()}
    return Given(Known(input) if input else None, by_name if named else None)
