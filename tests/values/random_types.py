"""Makes random annotations, each with a way to make its values."""

import dataclasses
import enum
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import count
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import pydantic
from typing_extensions import TypedDict

BERLIN = ZoneInfo("Europe/Berlin")
NAMES = count()


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Maker:
    """With `hazards` it also makes values that JSON cannot carry. Without, every value must arrive."""

    def __init__(self, random, hazards):
        self.random = random
        self.hazards = hazards

    def key(self):
        r = self.random
        return r.choice(
            [
                (str, lambda: r.choice(["", "a", "null", "12", 'é"\\\n', "😀"])),
                (int, lambda: r.choice([0, -5, 500, 2**53 + 1, -(2**63)])),
                (uuid.UUID, lambda: uuid.UUID(int=r.getrandbits(128))),
                (Colour, lambda: r.choice(list(Colour))),
                (Level, lambda: r.choice(list(Level))),
                (date, lambda: date.fromordinal(r.randint(1, 3_000_000))),
                (Decimal, lambda: Decimal(r.choice(["1.10", "-0.00", "1E+3", "12345678901234567890.123456789012"]))),
            ]
        )

    def scalar(self):
        r = self.random
        zones = [None, UTC, BERLIN, timezone(timedelta(hours=-3, minutes=-30))]
        choices = [
            (bool, lambda: r.random() < 0.5),
            (float, lambda: r.choice([0.1, -1.0, 1e300, 5e-324])),
            (bytes, lambda: r.choice([b"", b"abcd", b"a b"])),
            (datetime, lambda: datetime(2030, r.randint(1, 12), 5, 1, 2, 3, r.randrange(10**6), r.choice(zones))),
            (time, lambda: time(r.randrange(24), 30, tzinfo=r.choice(zones[:2]))),
            (timedelta, lambda: timedelta(days=r.randint(-900, 900), microseconds=r.randrange(10**10))),
            (Literal["a", "b"], lambda: r.choice("ab")),
            (Any, lambda: r.choice([None, 1, "x", {"a": [1.5, True]}])),
        ]
        if self.hazards:
            choices += [
                (pydantic.SecretStr, lambda: pydantic.SecretStr("hunter2")),
                (bytes, lambda: r.randbytes(3)),
                (float, lambda: r.choice([float("inf"), 2**53 + 1])),
                (datetime, lambda: datetime(2030, 10, 27, 2, 30, tzinfo=BERLIN, fold=r.randrange(2))),
                (datetime, lambda: datetime(1890, 1, 1, tzinfo=BERLIN)),
                (Any, lambda: r.choice([Decimal(5), b"abcd", {1: 2}, {3}, Colour.RED, date.min])),
                (Decimal | str, lambda: r.choice([Decimal(5), "5"])),
            ]
        return self.key() if r.random() < 0.4 else r.choice(choices)

    def any(self, depth, in_pydantic=False):
        r = self.random
        form = r.choice(["scalar", "list", "tuple", "set", "dict", "optional", "union", *["record"] * 4])
        if depth == 0 or form == "scalar":
            return self.scalar()
        if form == "record":
            return self.record(depth, in_pydantic)
        if form == "union":
            (a, make_a), (b, make_b) = self.record(depth, in_pydantic, True), self.record(depth, in_pydantic, True)
            return a | b, lambda: r.choice([make_a, make_b])()
        (key, make_key), (item, make) = self.key(), self.any(depth - 1, in_pydantic)
        some = r.choice([set, frozenset])
        return {
            "list": (list[item], lambda: [make() for _ in range(r.randrange(3))]),
            "tuple": (tuple[key, item], lambda: (make_key(), make())),
            "set": (some[key], lambda: some(make_key() for _ in range(4))),
            "dict": (dict[key, item], lambda: {make_key(): make() for _ in range(2)}),
            "optional": (item | None, lambda: r.choice([make, lambda: None])()),
        }[form]

    def record(self, depth, in_pydantic, in_union=False):
        r = self.random
        libraries = ["model", "pydantic dataclass", "dataclass"]
        libraries += ([] if in_pydantic else ["struct"]) + ([] if in_union else ["typed dict", "named tuple"])
        library, name = r.choice(libraries), f"Record{next(NAMES)}"
        # Members of a union that share their fields cannot be told apart.
        prefix = "field" if self.hazards else name.lower()
        in_pydantic = in_pydantic or library in libraries[:2]
        parts = {f"{prefix}_{letter}": self.any(depth - 1, in_pydantic) for letter in "ab"[: r.randint(1, 2)]}
        types = {field: annotation for field, (annotation, _) in parts.items()}
        if library == "model":
            aliased = r.choice([lambda field: {}, lambda field: {"serialization_alias": field.upper()}])
            fields = {field: (annotation, pydantic.Field(**aliased(field))) for field, annotation in types.items()}
            kind = pydantic.create_model(name, __config__={"extra": r.choice(["ignore", "forbid"])}, **fields)
        elif library == "struct":
            kind = msgspec.defstruct(name, types.items(), rename=r.choice([None, "camel"]), tag=r.random() < 0.5)
        elif library == "typed dict":
            kind = TypedDict(name, types)
        elif library == "named tuple":
            kind = NamedTuple(name, types.items())
        elif library == "dataclass":
            kind = dataclasses.make_dataclass(name, types.items())
        else:
            kind = pydantic.dataclasses.dataclass(type(name, (), {"__annotations__": types}))
        made = kind
        if self.hazards and library in libraries[:3] and r.random() < 0.1:
            made = type(f"Sub{name}", (kind,), {})
        return kind, lambda: made(**{field: make() for field, (_, make) in parts.items()})
