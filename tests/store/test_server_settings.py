"""Orbit on servers that are set up in other ways than by default, on MySQL and on MariaDB."""

import random
from contextlib import closing, contextmanager, suppress

import pymysql
import pytest

from orbit.store import migrations
from orbit.store.database import Database, Session
from orbit.store.sql import StoreError, Transient, literal
from orbit.testing.engine import Engine
from orbit_bench.rig.mysql import Mariadbd, create_database
from tests.support import Mysqld, query, run
from tests.tasks.helpers import body, submit

ODD_DEFAULTS = (
    "autocommit=0, completion_type='CHAIN', sql_mode='ANSI,NO_BACKSLASH_ESCAPES', time_zone='+09:00',"
    " sql_safe_updates=1, sql_select_limit=1, max_join_size=1, group_concat_max_len=4"
)


@pytest.fixture(scope="module", params=[Mysqld, pytest.param(Mariadbd, marks=pytest.mark.soak)])
def server(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("mysql")) as server:
        query(server.url, "CREATE USER orbit@'127.0.0.1'")  # Unlike root, it runs `init_connect`.
        query(server.url, "GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON `orbit%`.* TO orbit@'127.0.0.1'")
        yield server


@pytest.fixture
def url(server):
    return create_database(server.url).replace("root@", "orbit@")


@pytest.fixture
def run_job(url, runner):
    with closing(Session(Database(url))) as session:
        yield lambda job: runner(session.run(job))


@contextmanager
def settings(server, assignments):
    names = [assignment.partition("=")[0] for assignment in assignments]
    query(server.url, f"SET {', '.join(f'GLOBAL {assignment}' for assignment in assignments)}")
    try:
        yield
    finally:
        query(server.url, f"SET {', '.join(f'GLOBAL {name}=DEFAULT' for name in names)}")


def end_sessions(url):
    as_root = url.replace("orbit@", "root@")
    ours = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND user != 'root'"
    for (session,) in query(as_root, ours):
        with suppress(pymysql.OperationalError):  # It may have ended by itself.
            query(as_root, f"KILL {session}")


@pytest.mark.parametrize(
    "assignments",
    [
        ODD_DEFAULTS.split(", "),
        [f'init_connect="SET {ODD_DEFAULTS}, completion_type=2, timestamp=1000; SET NAMES latin1; BEGIN"'],
    ],
    ids=["defaults", "init_connect"],
)
def test_the_defaults_of_sessions_change_nothing(server, url, runner, run_job, assignments):
    with settings(server, assignments):
        with Engine(url, runner=runner) as engine:
            tasks = [submit(engine, idempotency_key=f"é{number}").id for number in range(3)]
            assert len(list(engine.items("/v1/tasks"))) == 3
            engine.restart()
            worker = engine.worker("job", run=lambda attempt: attempt.succeed())
            engine.advance(seconds=1)
            assert [attempt.task_id for attempt in worker.attempts] == tasks
        [(now,)] = run_job(lambda connection: connection.query(f"SELECT {connection.dialect.now}"))

        assert run("orbit", "outbox", "install", "--database", url).returncode == 0
        row = "('task', 'key', '{}', NULL)"
        insert = f"INSERT INTO orbit_outbox (kind, idempotency_key, request, due_at) VALUES {row}, {row}"
        run_job(lambda connection: connection.execute(insert))
        assert run("orbit", "outbox", "discard", "--all", "--database", url).stdout == "2 rows were deleted.\n"

    assert now > 10**15
    assert query(url, "SELECT MAX(version) FROM orbit_versions") == [(migrations.LATEST,)]
    assert query(url, "SELECT id FROM orbit_outbox") == []


def test_a_server_that_comes_back_with_small_packets_stores_large_values(server, url, runner):
    # MariaDB stores no value that is larger than its packets.
    size = 900_000 if isinstance(server, Mariadbd) else 1_048_000
    value = random.Random(1).randbytes(size // 2).hex()
    with Engine(url, runner=runner) as engine, settings(server, ["max_allowed_packet=1048576"]):
        end_sessions(url)
        tasks = [submit(engine, input=value) for _ in range(3)]
        engine.worker("job", run=lambda attempt: attempt.succeed(value[::-1]))
        keyed = [body("other", idempotency_key=f"{number:0255}") for number in range(1000)]
        engine.post("/v1/tasks/batch", {"tasks": keyed})
        assert len(list(engine.items("/v1/tasks", state="SUCCEEDED"))) == 3
        engine.restart()

        assert [(task["input"], task["result"]) for task in tasks] == [(value, value[::-1])] * 3


def test_a_statement_of_any_size_near_the_packet_limit_is_sent(server, url, run_job):
    query(url, "CREATE TABLE blobs (id INT PRIMARY KEY, body LONGBLOB)")
    values = [random.Random(size).randbytes(size) for size in (100_000, *range(524_250, 524_290, 3), 1_000_000)]
    inserts = [f"INSERT INTO blobs VALUES ({number}, {literal(value)})" for number, value in enumerate(values)]

    with settings(server, ["max_allowed_packet=1048576"]):
        run_job(lambda connection: connection.execute("BEGIN", *inserts, "COMMIT"))
        found = run_job(lambda connection: connection.query(f"SELECT id FROM blobs WHERE body={literal(values[-1])}"))

    assert list(found) == [(len(values) - 1,)]
    assert [value for (value,) in query(url, "SELECT body FROM blobs ORDER BY id")] == values


@pytest.mark.parametrize("code", [4094, 3100, 3101, 1030, 1041, 1045, 1129, 1146, 54321])
def test_an_unknown_error_gets_a_new_connection_and_may_be_tried_again(run_job, code):
    sessions = []

    async def fail(connection):
        sessions.append(await connection.query("SELECT CONNECTION_ID()"))
        await connection.execute(f"SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO={code}, MESSAGE_TEXT='something new'")

    for _ in range(2):
        with pytest.raises(Transient, match="something new"):
            run_job(fail)
    assert sessions[0] != sessions[1]


def test_a_subquery_takes_its_row_lock_and_never_waits_for_it(url, run_job, runner):
    query(url, "CREATE TABLE counts (id INT PRIMARY KEY)")
    fenced = "INSERT INTO counts VALUES ((SELECT id + {} FROM counts AS fence WHERE id=1 FOR UPDATE NOWAIT))"
    run_job(lambda first: first.execute("INSERT INTO counts VALUES (1)", "BEGIN", fenced.format(1)))

    with closing(runner(Database(url).connect(read_only=False, timeout=30, idle_seconds=600))) as second:
        with pytest.raises(Transient, match=r"NOWAIT|Lock wait"):
            runner(second.execute("SET innodb_lock_wait_timeout=1000", fenced.format(2)))
        assert not second.closed


def test_a_wrong_statement_is_not_tried_again(run_job):
    with pytest.raises(StoreError, match="syntax") as raised:
        run_job(lambda connection: connection.query("SELEKT 1"))
    assert not isinstance(raised.value, Transient)


def test_a_node_outlasts_a_changed_password_and_a_lost_privilege(server, url, runner):
    name = url.rpartition("/")[2]
    user = "changing@'127.0.0.1'"
    query(server.url, f"CREATE USER {user}")
    query(server.url, f"GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON {name}.* TO {user}")
    with Engine(url.replace("orbit@", "changing@"), runner=runner) as engine:
        task = submit(engine)
        for harm, mend in [
            (f"ALTER USER {user} IDENTIFIED BY 'other'", f"ALTER USER {user} IDENTIFIED BY ''"),
            (f"REVOKE INSERT ON {name}.* FROM {user}", f"GRANT INSERT ON {name}.* TO {user}"),
        ]:
            query(server.url, harm)
            end_sessions(url)
            assert engine.request("POST", "/v1/tasks", body()).status == 503
            engine.advance(seconds=10)
            query(server.url, mend)
            engine.advance(seconds=10)

            assert (task["state"], submit(engine)["state"]) == ("QUEUED", "QUEUED")


@pytest.mark.parametrize(
    ("command", "wrong", "right", "message"),
    [
        (("orbit", "serve"), "orbit:hunter2@", "orbit@", "check the URL's user and password"),
        (("orbit-admin", "migrate"), "/orbit_missing_", "/orbit_", "create it, or correct the URL"),
        (("orbit-admin", "status"), "", "", "run `orbit-admin migrate`"),
    ],
)
def test_a_command_stops_at_once_with_the_fix(url, command, wrong, right, message):
    finished = run(*command, "--database", url.replace(right, wrong), timeout=30)

    assert finished.returncode == 1
    assert message in finished.stderr
    assert "hunter2" not in finished.stderr
