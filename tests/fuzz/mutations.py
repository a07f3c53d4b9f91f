"""Seeded bad input: values that fit a wire type's shape but are awkward, and damage to JSON and to bytes."""

import json
from copy import deepcopy

from msgspec import inspect

TEXTS = [
    *[
        "",
        " ",
        "null",
        "\0",
        "a\r\nb",
        "é" * 128,
        "x" * 255,
        "x" * 256,
        "y" * 70_000,
        "😀",
        "\ud800",
        "٣",
        "²",
        "%",
        "'\"",
    ],
    *["0" * 32, "f" * 32, "f" * 31, "../..", "auto-", "auto-0" + "f" * 20, "?", "1:", "@daily", "* * * * *", "UTC"],
]
NUMBERS = [0, 1, -1, 2, 100, 101, 1001, 2**31 - 1, 2**31, 2**63, 2**64, -(2**63) - 1, 10**40, 0.5, 1e-9, 1e308]
TIMES = [
    *["1970-01-01T00:00:00Z", "2027-01-01T00:00:00Z", "2030-01-01T00:00:00+05:30", "3999-12-31T23:59:59.999999Z"],
    *["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "1969-12-31T23:59:59Z", "2027-01-01T00:00:00"],
]
EXPRESSIONS = [
    *[{"$ref": path} for path in ([], ["input"], ["input", -1], ["steps"], ["steps", "step-0", 0], ["item"], 1, [[]])],
    *[{"$eq": [1]}, {"$lt": [1, "a"]}, {"$in": [1, 1]}, {"$and": []}, {"$not": 1}, {"$join": [None]}, {"$first": []}],
    *[{"$status": "step-0"}, {"$literal": {"$ref": 1}}, {"$nope": 1}, {"type": 7}, {"$ref": "#"}, {"pattern": "("}],
]
NESTED = json.loads("[" * 70 + "]" * 70)
ANYTHING = [None, True, [], {}, [None], NESTED, *TEXTS, *NUMBERS, *TIMES, *EXPRESSIONS]
BYTES = [b"\0", b"\xff", b"\r\n", b"\n", b"\r", b" ", b"\t", b":", b"-1", b"9" * 30, b"%", b'"', b"\\", b"[" * 3000]


class Mutator:
    """`known` has sound values by field name, without which little would get past the first check."""

    def __init__(self, random, known):
        self.random, self.known = random, known

    def sample(self, annotation):
        return self._sample(inspect.type_info(annotation), "")

    def named(self, name):
        known = self.known.get(name)
        return self.random.choice(known if known and self.random.random() < 0.85 else TEXTS)

    def json(self, value):
        """Changes one place."""
        choice, root = self.random.choice, [deepcopy(value)]
        holder, key = choice(list(_places(root)))
        if holder is not root and self.random.random() < 0.2:
            del holder[key]
        else:
            alike = TEXTS if isinstance(holder[key], str) else NUMBERS if isinstance(holder[key], int) else ANYTHING
            holder[key] = choice(choice([alike, ANYTHING]))
        return root[0]

    def bytes(self, data):
        start = self.random.randrange(len(data) + 1)
        end = start + self.random.choice([0, 0, 1, 1, 5, len(data)])
        inserted = self.random.choice([b"", self.random.randbytes(2), data[start:][:40], self.random.choice(BYTES)])
        return data[:start] + inserted + data[end:]

    def encoded(self, value):
        """As it is, or damaged as JSON, or damaged as bytes."""
        draw = self.random.random()
        data = json.dumps(self.json(value) if draw < 0.3 else value).encode()
        return self.bytes(data) if draw > 0.9 else data

    def split(self, data):
        cuts = sorted(self.random.sample(range(len(data) + 1), min(len(data), self.random.choice([0, 1, 3, 20]))))
        return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True) if start < end]

    def _sample(self, kind, name):
        random, choice = self.random, self.random.choice
        if name in self.known and random.random() < 0.85:
            return choice(self.known[name])
        match kind:
            case inspect.Metadata():
                return self._sample(kind.type, name)
            case inspect.UnionType():
                return self._sample(choice(kind.types), name)
            case inspect.StructType():
                often = min(0.3, 2 / (len(kind.fields) + 1))
                chosen = [field for field in kind.fields if field.required or random.random() < often]
                fields = {field.encode_name: self._sample(field.type, field.encode_name) for field in chosen}
                return fields if kind.tag_field is None else {kind.tag_field: kind.tag, **fields}
            case inspect.CollectionType():
                return [self._sample(kind.item_type, name + "[]") for _ in range(choice([0, 1, 1, 2, 3]))]
            case inspect.DictType():
                return {f"step-{number}": self._sample(kind.value_type, "") for number in range(choice([1, 2]))}
            case inspect.LiteralType():
                return choice(kind.values)
            case inspect.IntType() | inspect.FloatType():
                return choice([limit for limit in (kind.ge, kind.le) if limit is not None] + [1, 200, choice(NUMBERS)])
            case inspect.BoolType():
                return choice([True, False])
            case inspect.DateTimeType():
                return choice(TIMES)
            case inspect.StrType():
                return choice(["plain", choice(TEXTS)])
            case inspect.NoneType():
                return None
        return choice(ANYTHING)


def _places(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list) and holder[key] != NESTED:
            yield from _places(holder[key])
