import re
from functools import partial

import pytest

from orbit.store import migrations
from orbit.store.database import Database, Session
from orbit.store.schema import MIGRATIONS
from orbit.store.sql import StoreError
from orbit.testing.engine import Engine
from tests.tasks.helpers import sql, submit


class Killed(Exception):
    pass


@pytest.fixture
def run(database_url, runner):
    session = Session(Database(database_url))
    yield lambda job: runner(session.run(job))
    session.close()


def execute(run, statement):
    return run(lambda connection: connection.query(statement))


async def migrate_until(connection, statement_count):
    class Dying:
        dialect, query, left = connection.dialect, connection.query, statement_count

        async def execute(self, *statements):
            for statement in statements:
                if not self.left:
                    raise Killed
                self.left -= 1
                await connection.execute(statement)

    return await migrations.migrate(Dying())


def test_a_migration_killed_after_any_statement_is_finished_by_the_next_run(run, database_url, runner):
    for statement_count in range(1000):
        with pytest.raises(StoreError, match="run `orbit-admin migrate`"):
            run(migrations.check)
        try:
            run(partial(migrate_until, statement_count=statement_count))
            break
        except Killed:
            pass

    assert statement_count > max(map(len, MIGRATIONS))
    assert run(migrations.migrate) == 0
    with Engine(database_url, runner=runner) as engine:
        assert list(engine.items("/v1/tasks", handler=submit(engine)["handler"]))


def test_a_node_refuses_a_foreign_key_or_a_newer_schema(run):
    run(migrations.migrate)
    execute(run, "CREATE TABLE notes (version INT, FOREIGN KEY (version) REFERENCES orbit_versions (version))")
    with pytest.raises(StoreError, match="'notes' has a foreign key"):
        run(migrations.check)

    execute(run, "DROP TABLE notes")
    run(migrations.check)
    execute(run, f"INSERT INTO orbit_versions VALUES ({migrations.LATEST + 1})")
    for job in (migrations.check, migrations.migrate):
        with pytest.raises(StoreError, match="upgrade Orbit"):
            run(job)


def test_migrating_is_refused_while_a_node_is_live_and_keeps_every_value(engine):
    task = submit(engine, input="kept")
    with pytest.raises(StoreError, match="a node is live at http://node"):
        engine.machine.run_job(migrations.migrate)

    engine.crash()
    engine.advance(seconds=7)
    assert engine.machine.run_job(migrations.migrate) == 0

    engine.start()
    assert task["input"] == "kept"


def test_every_column_has_a_comment_in_the_database(engine):
    if engine.machine.url.startswith("mysql"):
        found = sql(engine, "SELECT column_comment FROM information_schema.columns WHERE table_schema = DATABASE()")
    else:
        definitions = b"".join(text for (text,) in sql(engine, "SELECT sql FROM sqlite_schema WHERE type = 'table'"))
        found = [(comment,) for comment in re.findall(rb"-- (.*)", definitions)]

    assert len(found) == 1 + sum(len(table.columns) for step in MIGRATIONS for table in step)
    assert all(comment for (comment,) in found)


@pytest.mark.parametrize(
    "url",
    [
        *("", "postgres://u@h/db", "mysql://u:secret@h", "mysql://u:secret@h:port/db", "sqlite:///"),
        *("mysql://u:secret@a,/db", "mysql://u:secret@a:0,b/db", "mysql://u:secret@a..b/db"),
    ],
)
def test_a_bad_url_is_refused_without_repeating_its_password(url):
    with pytest.raises(StoreError, match="mysql://user:password@host:port/name") as raised:
        Database(url)
    assert "secret" not in str(raised.value)
