"""What the store does when SQLite is not as it should be."""

import re
import sqlite3
from contextlib import closing

import pytest

from orbit.store import migrations
from orbit.store.database import Database, Session, sqlite_url
from orbit.store.sql import StoreError, Transient
from orbit.store.sqlite import SqliteConnection
from orbit.testing.engine import Engine

NEWER_THAN_3_34 = (
    r"ON CONFLICT DO UPDATE|RETURNING|DROP COLUMN|MATERIALIZED|\) STRICT|(RIGHT|FULL) JOIN|DISTINCT FROM|->"
)


@pytest.fixture
def run_job(tmp_path, runner):
    with closing(Session(Database(sqlite_url(tmp_path / "data" / "orbit.db")))) as session:
        yield lambda job: runner(session.run(job))


def test_an_unknown_error_gets_a_new_connection(run_job, tmp_path):
    (tmp_path / "data").mkdir()
    run_job(lambda connection: connection.execute("PRAGMA query_only=1"))

    assert run_job(migrations.migrate) == migrations.LATEST


def test_a_file_that_cannot_be_opened_may_be_tried_again(run_job):
    with pytest.raises(Transient, match="cannot open"):
        run_job(migrations.version)


def test_a_version_that_is_too_old_is_named(run_job, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))

    with pytest.raises(StoreError, match=r"needs 3\.34 or later"):
        run_job(migrations.migrate)


def test_no_statement_has_syntax_that_the_oldest_version_lacks(monkeypatch):
    statements, query = [], SqliteConnection.query
    monkeypatch.setattr(SqliteConnection, "query", lambda db, text: statements.append(text) or query(db, text))

    with Engine() as engine:
        engine.post("/v1/tasks", {"handler": "job"})
        engine.get("/v1/tasks")

    assert any("DO UPDATE" in statement for statement in statements)
    assert [statement for statement in statements if re.search(NEWER_THAN_3_34, statement)] == []
