"""The outbox, on a real MySQL and a real node."""

import json
from contextlib import closing
from itertools import count

import pytest

from orbit_bench.rig.mysql import connect
from orbit_bench.rig.process import script
from orbit_sdk import App, Client, Flow, InvalidArgument, Unauthenticated, outbox
from orbit_sdk.outbox.relay import Relay
from orbit_sdk.outbox.table import Table
from tests.support import Process, Proxy, eventually, query, run
from tests.triggers.helpers import tasks

names = (f"mail{number}" for number in count())


@pytest.fixture(scope="module")
def orbit(module_launch):
    return module_launch.dev()


@pytest.fixture
def mail():
    """A handler's name that no other test uses."""
    return next(names)


@pytest.fixture
def shop(mysql_url):
    query(mysql_url, outbox.SCHEMA)
    return mysql_url


@pytest.fixture
def cursor(shop):
    with connect(shop) as connection:
        yield connection.cursor()


@pytest.fixture
def relay_batch(orbit, shop):
    with Client(orbit.url, orbit.token, retries=0) as client, connect(shop) as connection:
        yield lambda: Relay(client).relay_batch(Table(connection.cursor()))


def inputs(orbit, handler):
    return sorted(task["input"] for task in tasks(orbit.api, handler=handler))


def start_relay(launch, orbit, database):
    command = [script("orbit"), "relay", "--database", database, "--poll", "10ms"]
    return launch.start(Process("relay", command, launch.folder("relay"), orbit.client_env))


def test_rows_that_commit_out_of_order_arrive_once_and_rolled_back_ones_never(orbit, shop, mail, relay_batch):
    with closing(connect(shop)) as early, closing(connect(shop)) as undone, closing(connect(shop)) as late:
        for connection, value in [(early, "early"), (undone, "undone"), (late, "late")]:
            connection.begin()
            outbox.submit(connection.cursor(), mail, value)

        late.commit()
        relay_batch()
        assert inputs(orbit, mail) == ["late"]
        undone.rollback()
        early.commit()

    assert (relay_batch(), relay_batch()) == (1, 0)
    assert inputs(orbit, mail) == ["early", "late"]


def test_a_row_keeps_its_options_and_its_exact_input(orbit, cursor, mail, relay_batch):
    value = {"z": 2**70, "a": "%s '); --\0\\ 🪐"}

    key = outbox.submit(cursor, mail, value, priority="HIGH", business_key=" b ", max_attempts=2)
    relay_batch()

    [task] = tasks(orbit.api, handler=mail)
    assert (list(task["input"].items()), task["idempotency_key"]) == (list(value.items()), key)
    assert (task["priority"], task["business_key"], task["policy"]["max_attempts"]) == (2, " b ", 2)


def test_a_workflow_starts_at_the_version_of_the_code_that_wrote_the_row(orbit, cursor, relay_batch):
    def deploy(pause):
        app = App()

        @app.workflow
        def child(w: Flow) -> None:
            w.sleep("rest", pause)

        @app.workflow
        def parent(w: Flow) -> None:
            w.call("child", child, None)

        return parent

    for pause in (100, 200, 100):
        outbox.start(cursor, deploy(pause))
    relay_batch()

    for name in ("parent", "child"):
        assert sorted(each["version"] for each in orbit.api.items("/v1/workflows", definition=name)) == [1, 1, 2]


@pytest.mark.parametrize(
    "arguments", [{"input": "x" * 2**20}, {"idempotency_key": "é" * 200}, {"idempotency_key": ""}, {"priority": "soon"}]
)
def test_a_bad_row_raises_while_the_caller_can_still_roll_back(shop, cursor, arguments):
    with pytest.raises((InvalidArgument, TypeError)):
        outbox.submit(cursor, "mail", **arguments)

    assert query(shop, "SELECT id FROM orbit_outbox") == []


def test_refused_rows_are_set_aside_visibly_and_block_no_other(orbit, shop, cursor, mail, relay_batch):
    def command(*arguments):
        return run("orbit", *arguments, env={**orbit.client_env, "ORBIT_OUTBOX_URL": shop})

    outbox.submit(cursor, mail, "no queue yet", queue="later")
    outbox.submit(cursor, mail, "first", idempotency_key=mail)
    outbox.submit(cursor, mail, "other content", idempotency_key=mail)
    outbox.start(cursor, "unpublished")
    for damaged in (b"{", b'{"handler": "a", "input": "\xff"}', b'{"handler": "a", "input": %b}' % (b"[" * 5000)):
        cursor.execute("INSERT INTO orbit_outbox (kind, idempotency_key, request) VALUES ('task', 'k', %s)", [damaged])
    outbox.submit(cursor, mail, "last")

    assert command("relay", "--once").returncode == 1
    aside = json.loads(command("outbox", "list", "--json").stdout)
    assert inputs(orbit, mail) == ["first", "last"]
    codes = [row["error"].partition(":")[0] for row in aside]
    assert codes == ["NOT_FOUND", "CONFLICT", "NOT_FOUND", *["INVALID_ARGUMENT"] * 3]

    orbit.api.put("/v1/queues/later", {})
    command("outbox", "retry", aside[0]["id"])
    assert command("outbox", "discard", aside[0]["id"]).returncode == 1
    command("outbox", "discard", "--all")
    relay_batch()
    assert inputs(orbit, mail) == ["first", "last", "no queue yet"]
    assert query(shop, "SELECT id FROM orbit_outbox") == []


def test_rows_for_a_full_queue_wait_and_block_no_other(orbit, cursor, mail, relay_batch):
    orbit.api.put("/v1/queues/full", {"max_backlog": 0})
    cursor.execute("BEGIN")
    for number in range(600):
        outbox.submit(cursor, f"{mail} held", number, queue="full")
    outbox.submit(cursor, mail, "free")
    cursor.execute("COMMIT")

    relay_batch()
    relay_batch()
    assert (inputs(orbit, mail), Table(cursor).status().put_off) == (["free"], 600)

    orbit.api.put("/v1/queues/full", {"max_backlog": 1000})
    cursor.execute("UPDATE orbit_outbox SET due_at = created_at")
    assert relay_batch() + relay_batch() == 600
    assert inputs(orbit, f"{mail} held") == list(range(600))


def test_a_bad_token_sets_no_row_aside(orbit, cursor, mail):
    outbox.submit(cursor, mail)

    with Client(orbit.url, "orb_wrong", retries=0) as client, pytest.raises(Unauthenticated):
        Relay(client).relay_batch(Table(cursor))

    assert len(Table(cursor).due(10, 1000)) == 1


def test_a_relay_that_loses_mysql_between_hand_over_and_delete_repeats_nothing(orbit, shop, cursor, mail, launch):
    outbox.submit(cursor, mail, "once")
    cursor.execute("BEGIN")
    cursor.execute("SELECT id FROM orbit_outbox FOR UPDATE")  # Holds the relay up once it has handed the row over.
    deleting = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'DELETE%'"
    with Proxy.to(shop) as proxy:
        relay = start_relay(launch, orbit, proxy.route(shop))
        first_try = set(eventually(lambda: query(shop, deleting)))

        proxy.cut()
        eventually(lambda: set(query(shop, deleting)) - first_try)
        cursor.execute("ROLLBACK")

        eventually(lambda: not query(shop, "SELECT id FROM orbit_outbox"))
        assert inputs(orbit, mail) == ["once"]
        assert relay.stop() == 0


@pytest.mark.parametrize("rounds", [3, pytest.param(40, marks=pytest.mark.soak)])
def test_two_relays_that_keep_being_killed_deliver_each_committed_row_once(orbit, shop, mail, launch, rounds):
    relays = [start_relay(launch, orbit, shop) for _ in range(2)]
    numbers, committed = count(), []
    with closing(connect(shop)) as first, closing(connect(shop)) as second, closing(connect(shop)) as undone:
        for turn in range(rounds):
            eventually(lambda: not query(shop, "SELECT id FROM orbit_outbox LIMIT 1"))
            for connection in (first, second, undone):
                connection.begin()
                written = [next(numbers) for _ in range(300)]
                for number in written:
                    outbox.submit(connection.cursor(), mail, number)
                committed += [] if connection is undone else written
            second.commit()
            undone.rollback()
            eventually(lambda: orbit.api.get("/v1/tasks", handler=mail)["items"])
            first.commit()
            relays[turn % 2].restart()

    eventually(lambda: not query(shop, "SELECT id FROM orbit_outbox LIMIT 1"))
    assert inputs(orbit, mail) == committed


def test_the_relay_names_a_missing_table_and_keeps_passwords_out_of_errors(orbit, mysql_url):
    missing = run("orbit", "relay", "--database", mysql_url, env=orbit.client_env)
    malformed = run("orbit", "relay", "--database", "mysql://shop:hunter2@127.0.0.1:port/shop", env=orbit.client_env)

    assert (missing.returncode, malformed.returncode) == (1, 2)
    assert "orbit outbox install" in missing.stderr
    assert "hunter2" not in malformed.stderr
