"""Whatever is passed as a cursor, the outbox writes its row or raises."""

import asyncio
from concurrent.futures import Future
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock
from urllib.parse import unquote, urlsplit

import aiomysql
import asyncmy
import pymysql.cursors
import pytest
import sqlalchemy.orm
from sqlalchemy.ext.asyncio import AsyncSession

from orbit_bench.rig.mysql import connect
from orbit_sdk import outbox
from tests.support import query


@pytest.fixture
def shop(mysql_url):
    query(mysql_url, outbox.SCHEMA)
    return mysql_url


def assert_refused(cursor):
    for write in (outbox.submit, outbox.start):
        with pytest.raises(TypeError, match="needs a DB-API cursor that is not async"):
            write(cursor, "mail")


def test_every_kind_of_blocking_cursor_writes_its_row(shop):
    kinds = [pymysql.cursors.Cursor, pymysql.cursors.DictCursor, pymysql.cursors.SSCursor]
    with connect(shop) as connection:
        keys = [outbox.submit(connection.cursor(kind), "mail") for kind in kinds]

    assert query(shop, "SELECT idempotency_key FROM orbit_outbox ORDER BY id") == [(key.encode(),) for key in keys]


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("driver", [asyncmy, aiomysql], ids=lambda driver: driver.__name__)
def test_an_async_cursor_is_refused_even_if_its_last_statement_wrote_one_row(shop, driver):
    url = urlsplit(shop)
    query(shop, "CREATE TABLE orders (id INT)")

    async def place():
        login = {"user": url.username, "password": unquote(url.password or ""), "db": url.path[1:]}
        connection = await driver.connect(host=url.hostname, port=url.port, autocommit=True, **login)
        async with connection.cursor() as cursor:
            await cursor.execute("INSERT INTO orders VALUES (1)")
            assert_refused(cursor)
        await connection.ensure_closed()

    asyncio.run(place())

    assert query(shop, "SELECT id FROM orbit_outbox") == []


def test_a_connection_or_session_is_refused_with_what_to_pass(shop):
    engine = sqlalchemy.create_engine(shop.replace("mysql:", "mysql+pymysql:", 1), poolclass=sqlalchemy.NullPool)
    with connect(shop) as raw, engine.connect() as connection, sqlalchemy.orm.Session(engine) as session:
        for other in (raw, raw.cursor, engine, connection, session, AsyncSession(), None):
            assert_refused(other)


@pytest.mark.parametrize(
    "cursor",
    [
        MagicMock(),
        AsyncMock(rowcount=1),
        SimpleNamespace(rowcount=-1, execute=lambda statement: None),
        SimpleNamespace(rowcount=1, execute=lambda statement: (yield)),
    ],
    ids=["mock", "async mock", "does nothing", "generator"],
)
def test_a_cursor_that_does_not_confirm_the_row_is_refused(cursor):
    assert_refused(cursor)


@pytest.mark.parametrize("kind", [asyncio.Future, Future])
def test_a_write_that_was_only_scheduled_is_refused_and_cancelled(kind):
    async def place():
        scheduled = kind()
        assert_refused(SimpleNamespace(rowcount=1, execute=lambda statement: scheduled))
        return scheduled.cancelled()

    assert asyncio.run(place())
