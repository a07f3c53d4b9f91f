"""Samples of every stored type, as the store writes them, and the statements of the first migration."""

import re
from itertools import count

import msgspec
from msgspec import inspect
from orbit.domain.weave.records import Sleeper

from orbit.domain.access import Token
from orbit.domain.tasks import Ticket
from orbit.store import journal, tables, tokens
from orbit.store.cluster import Fence
from orbit.store.mysql import MySqlDialect
from orbit.store.schema import MIGRATIONS, VERSIONS
from orbit.store.sqlite import SqliteDialect
from orbit.store.table import encode
from orbit.store.tail import Tail

NAMESPACE = 7
# For how many levels of nested records the optional fields are set.
VARIANTS = {"no optional field": 0, "nested records with no optional field": 1, "every field": 99}


def sample(kind, levels, numbers, default=None):
    """No two numbers or texts are equal, and no optional field that is set has its default."""
    end = -1 if levels > 0 else 0
    match kind:
        case inspect.StructType(cls=cls, fields=fields):
            chosen = [field for field in fields if field.required or levels > 0]
            return cls(**{field.name: sample(field.type, levels - 1, numbers, field.default) for field in chosen})
        case inspect.UnionType(types=types):
            present = [each for each in types if not isinstance(each, inspect.NoneType)]
            return None if kind.includes_none and levels < 0 else sample(present[end], levels, numbers)
        case inspect.LiteralType(values=values):
            return [value for value in values if value != default][end]
        case inspect.VarTupleType(item_type=item):
            return sample(item, levels, numbers), sample(item, levels, numbers)
        case inspect.TupleType(item_types=items):
            return tuple(sample(item, levels, numbers) for item in items)
        case inspect.DictType():
            return {"clé": f"{next(numbers)}"}
        case inspect.BoolType():
            return not default if isinstance(default, bool) else levels > 0
        case inspect.IntType():
            return 1_700_000_000_000_000 + next(numbers)
        case inspect.FloatType():
            return next(numbers) + 0.5
        case inspect.BytesType():
            return b'{"n":%d}' % next(numbers)
        case inspect.StrType():
            return f"{next(numbers):04x}"
    raise TypeError(kind)


def by_name(value):
    if isinstance(value, msgspec.Struct):
        return {"fields": {name: by_name(each) for name, each in msgspec.structs.asdict(value).items()}}
    if isinstance(value, tuple):
        return [by_name(each) for each in value]
    return {"bytes": value.decode()} if isinstance(value, bytes) else value


def last_blob(statement):
    return re.findall(r"X'(\w*)'", statement)[-1]


def samples():
    dialect, numbers, tail, found = SqliteDialect(), count(1), Tail(0), {}

    def add(name, kind, write):
        for variant, levels in VARIANTS.items():
            record = sample(inspect.type_info(kind), levels, numbers)
            found.setdefault(name, {})[variant] = {"stored": write(record), "record": by_name(record)}

    for table in tables.ALL.values():

        def write(record, table=table):
            tail.shelf(table).put(record)
            return last_blob(*table.upserts(dialect, NAMESPACE, [(record, encode(record))]))

        add(table.name, table.decode.__self__.type, write)
    add("orbit_tokens", Token, lambda token: last_blob(tokens.save(dialect, token)))
    add("ticket", Ticket, lambda header: tables._json(header).hex())
    add("sleeper", Sleeper, lambda header: tables._json(header).hex())

    tail.shelf(tables.TASKS).delete("dead")
    batch = journal.Batch(Fence(NAMESPACE, 1, "owner"), *tail.seal(0), 0, ())
    [row] = [each for each in journal.Script(batch).take(dialect) if each.startswith("INSERT INTO orbit_journal")]
    return found | {"orbit_journal": {"namespace": NAMESPACE, "deleted_task": "dead", "stored": last_blob(row)}}


def schema():
    return {
        name: {table.name: dialect.create_table(table) for table in (VERSIONS, *MIGRATIONS[0])}
        for name, dialect in {"sqlite": SqliteDialect(), "mysql": MySqlDialect()}.items()
    }
