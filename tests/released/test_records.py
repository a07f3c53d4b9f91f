"""Bytes in format 1 mean today what they meant when they were written. A record may have gained fields at its end."""

import json

import msgspec
import pytest

from orbit.domain.access import Token
from orbit.domain.tasks.records import Ticket
from orbit.domain.workflows.records import InstanceHeader
from orbit.store import journal, tables
from orbit.store.mysql import MySqlDialect
from orbit.store.schema import MIGRATIONS, VERSIONS
from orbit.store.sqlite import SqliteDialect
from orbit.store.tail import Tail
from tests.released.fixtures import read
from tests.tasks.helpers import sql

RECORDS = json.loads(read("records.json"))
JOURNAL = RECORDS.pop("orbit_journal")
NAMESPACE = JOURNAL["namespace"]
# Records are stored by position, so a field's name may change.
RENAMED = {"skill": "handler_key", "fan": "map_progress", "flying": "in_flight"}
DECODERS = {
    "orbit_tokens": msgspec.msgpack.Decoder(Token),
    "ticket": msgspec.json.Decoder(Ticket),
    "sleeper": msgspec.json.Decoder(InstanceHeader),
}


def assert_same(value, expected):
    match expected:
        case {"fields": fields}:
            fields = {RENAMED.get(name, name): field for name, field in fields.items()}
            assert list(value.__struct_fields__[: len(fields)]) == list(fields)
            for name, field in fields.items():
                assert_same(getattr(value, name), field)
        case {"bytes": text}:
            assert value == text.encode()
        case list():
            for pair in zip(value, expected, strict=True):
                assert_same(*pair)
        case _:
            assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize("name", RECORDS)
def test_a_stored_record_keeps_every_field(name):
    for sample in RECORDS[name].values():
        stored, expected = bytes.fromhex(sample["stored"]), sample["record"]
        if name in DECODERS:
            assert_same(DECODERS[name].decode(stored), expected)
        else:
            assert_same(tables.ALL[name].open(NAMESPACE, expected["fields"]["id"], stored), expected)


def test_a_journal_row_replays_into_every_table(fast_engine):
    sql(fast_engine, f"INSERT INTO orbit_journal VALUES ({NAMESPACE}, 1, 0, X'{JOURNAL['stored']}')")
    tail = Tail(1)

    tail.replay(fast_engine.machine.run_job(lambda connection: journal.read(connection, NAMESPACE)))

    assert tail.of(tables.TASKS).latest[JOURNAL["deleted_task"]][0] is None
    for name in RECORDS.keys() - DECODERS.keys():
        last_by_id = {sample["record"]["fields"]["id"]: sample["record"] for sample in RECORDS[name].values()}
        for key, expected in last_by_id.items():
            assert_same(tail.of(tables.ALL[name]).latest[key][0], expected)


@pytest.mark.parametrize(("name", "dialect"), [("sqlite", SqliteDialect()), ("mysql", MySqlDialect())])
def test_the_first_migration_never_changes(name, dialect):
    statements = {table.name: dialect.create_table(table) for table in (VERSIONS, *MIGRATIONS[0])}

    assert statements == json.loads(read("schema.json"))[name]
