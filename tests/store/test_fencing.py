"""Only the owner writes, a batch lands once, and a failing database loses nothing that was acknowledged."""

from contextlib import closing, suppress
from functools import partial

import pytest

from orbit.store import cluster, journal, queries
from orbit.store.cluster import Fenced, Member
from orbit.store.database import Session
from orbit.store.sql import Disconnected, StoreError, Transient
from orbit.testing.engine import Engine
from orbit_sdk.wire.worker import Ack, Report, Reports
from tests.tasks.helpers import body, counts, flush, refusal, sql, submit, submit_all

UNAVAILABLE = (503, "UNAVAILABLE")


@pytest.fixture
def fail_commits(monkeypatch):
    """Makes the next commits fail, before they reach the database or after."""
    commit, faults = journal.commit, []

    async def faulty(connection, **scripts):
        error, lands = faults.pop() if faults else (None, True)
        if lands:
            await commit(connection, **scripts)
        if error is not None:
            raise error

    def plan(error, lands=False, times=1):
        faults[:] = [(error, lands)] * times
        return faults

    monkeypatch.setattr(journal, "commit", faulty)
    return plan


def batch_number(engine):
    return sql(engine, f"SELECT {cluster.LAST_BATCH} FROM orbit_namespaces")[0][0]


def test_a_batch_commits_once_in_order_and_only_behind_the_current_fence(engine):
    engine.crash()
    engine.advance(seconds=7)
    run, first = engine.machine.run_job, batch_number(engine) + 1

    def claim(name):
        member = Member(name, f"http://{name}", 6_000_000)
        run(partial(cluster.heartbeat, member=member, seen={}))
        return run(partial(cluster.claim, member=member, namespace=1, token=name, seen=0)).fence

    def commit(fence, number, changes):
        run(
            partial(
                journal.commit, script=journal.Script(journal.Batch(fence, number, changes, [], clock=0, direct=()))
            )
        )

    old = claim("old")
    commit(old, first, b"once")
    commit(old, first, b"twice")
    with pytest.raises(Fenced, match="another node"):
        claim("eager")
    engine.advance(seconds=7)
    new = claim("new")
    with pytest.raises(Fenced, match="another owner"):
        commit(old, first + 1, b"stale")
    commit(new, first + 1, b"current")
    with pytest.raises(Fenced, match="another owner"):
        commit(old, first + 1, b"stale, and mistaken for landed")

    assert new.epoch == old.epoch + 1
    assert run(partial(journal.read, namespace=1))[-2:] == [(first, b"once"), (first + 1, b"current")]


def test_an_owner_that_was_replaced_acknowledges_and_grants_nothing(engine):
    worker = engine.worker("job")
    flush(engine)
    sql(engine, "UPDATE orbit_namespaces SET epoch = epoch + 1")

    reply = engine.request("POST", "/v1/tasks", body(safety="IDEMPOTENT"))
    engine.advance(seconds=5)

    assert (refusal(reply), worker.attempts, counts(engine)) == (UNAVAILABLE, [], {})


@pytest.mark.parametrize("lands", [False, True], ids=["before the commit", "after the commit"])
def test_a_cut_during_the_write_of_a_result_gives_one_success(engine, fail_commits, lands):
    task = submit(engine)
    attempt = engine.worker("job").start_next()
    fail_commits(Disconnected("cut"), lands, times=3)

    attempt.succeed("paid")
    assert not attempt.acknowledged
    engine.advance(seconds=1)

    assert (attempt.acknowledged, counts(engine)) == (True, {"succeeded": 1})
    before = engine.get(task.path)
    engine.restart()
    assert (engine.get(task.path), task.history()) == (before, ("SUCCEEDED", False, ["SUCCEEDED"]))


def test_nothing_is_heard_of_a_decision_before_it_is_committed(fast_engine, fail_commits):
    worker = fast_engine.worker("job")
    faults = fail_commits(Transient("a lock is held"), times=1000)
    made = body(safety="IDEMPOTENT", idempotency_key="k")
    replies = [fast_engine.send("POST", "/v1/tasks", made) for _ in range(2)]
    fast_engine.run_until_idle()
    replies += [fast_engine.send("GET", path) for path in ("/v1/tasks", "/v1/queues/default")]

    fast_engine.advance(seconds=1)
    assert (any(reply.done for reply in replies), worker.attempts) == (False, [])

    faults.clear()
    assert [fast_engine.wait(reply).status for reply in replies] == [201, 200, 200, 200]
    assert len(worker.attempts) == 1


@pytest.mark.parametrize("lands", [False, True], ids=["never landed", "landed unheard"])
def test_a_long_outage_spends_no_restart_budget_and_charges_no_attempt(fast_engine, fail_commits, lands):
    worker = fast_engine.worker("job")
    made = body(safety="IDEMPOTENT", idempotency_key="k")
    faults = fail_commits(Transient("the disk is full"), lands, times=10_000)

    assert refusal(fast_engine.request("POST", "/v1/tasks", made)) == UNAVAILABLE
    for _ in range(10):
        assert refusal(fast_engine.request("POST", "/v1/tasks", made)) == UNAVAILABLE
    faults.clear()
    fast_engine.advance(seconds=5)

    assert fast_engine.request("POST", "/v1/tasks", made).status == (200 if lands else 201)
    assert [attempt.grant.generation for attempt in worker.attempts] == [1]


def test_a_batch_that_the_database_refuses_is_dropped_whole(engine, fail_commits):
    kept = submit(engine)
    fail_commits(StoreError("refused"))

    assert refusal(engine.request("POST", "/v1/tasks/batch", {"tasks": [body()] * 5})) == UNAVAILABLE

    assert [task["id"] for task in engine.items("/v1/tasks")] == [kept.id]


def test_a_node_is_not_ready_until_all_of_its_state_has_loaded(fast_engine, monkeypatch):
    submit_all(fast_engine, [body()] * 250)
    fast_engine.worker("job")
    headers, failures = queries.headers, [Transient("the database is restarting")] * 8

    async def faulty(*arguments, **options):
        if failures:
            assert not fast_engine.node.node_state.is_ready()
            raise failures.pop()
        return await headers(*arguments, **options)

    monkeypatch.setattr(queries, "headers", faulty)
    fast_engine.restart()

    assert (failures, counts(fast_engine)) == ([], {"ready": 150, "running": 100})


@pytest.mark.parametrize("noticed_by", ["a commit", "a heartbeat"])
def test_lost_commits_halt_the_namespace_until_an_operator_resumes_it(engine, noticed_by):
    task = submit(engine)
    flush(engine)
    sql(engine, "UPDATE orbit_namespaces SET batch = batch - 2")

    if noticed_by == "a commit":
        assert refusal(engine.request("POST", "/v1/tasks", body())) == UNAVAILABLE
    engine.advance(seconds=3)
    engine.restart()
    reply = engine.request("GET", task.path)
    assert (refusal(reply), "lost commits" in reply.json["error"]["message"]) == (UNAVAILABLE, True)

    engine.machine.run_job(partial(cluster.resume, namespace=1))
    engine.advance(seconds=3)
    assert (task["state"], submit(engine)["state"]) == ("QUEUED", "QUEUED")


def test_a_restore_is_noticed_though_the_namespaces_row_was_away_for_a_while(engine):
    task = submit(engine)
    flush(engine)

    for _ in range(2):  # The same backup, twice.
        sql(engine, "DELETE FROM orbit_namespaces")
        engine.advance(seconds=3)
        sql(engine, "INSERT INTO orbit_namespaces VALUES (1, X'64656661756c74', NULL, 1, NULL, 1, 0, NULL)")
        engine.advance(seconds=3)
        assert "lost commits" in engine.request("GET", task.path).json["error"]["message"]

        engine.machine.run_job(partial(cluster.resume, namespace=1))
        engine.advance(seconds=3)
        assert submit(engine)["state"] == "QUEUED"


def test_a_deposed_owner_acknowledges_no_report_of_a_grant_that_it_does_not_know(fast_engine, monkeypatch):
    worker, frames = fast_engine.worker("job"), []
    flush(fast_engine)
    monkeypatch.setattr(worker, "_handle", frames.append)
    sql(fast_engine, "UPDATE orbit_namespaces SET epoch = epoch + 1")

    worker.send(Reports([Report("0" * 32, "f" * 32, "SUCCEEDED")]))
    fast_engine.advance(milliseconds=1)

    assert frames
    assert not any(isinstance(frame, Ack) for frame in frames)


def test_time_never_falls_behind_the_last_owners(tmp_path):
    url = f"sqlite:///{tmp_path / 'orbit.db'}"
    with Engine(url) as engine:
        began = engine.now
        engine.advance(hours=1)
        created_at = submit(engine)["created_at"]

    with Engine(url, start=began) as engine:
        assert submit(engine)["created_at"] > created_at


def test_a_jump_in_the_databases_time_fires_no_deadline_or_purge(fast_engine, monkeypatch, caplog):
    jump, now = [0], fast_engine.machine.now
    monkeypatch.setattr(fast_engine.machine, "now", lambda: now() + jump[0])
    fast_engine.restart()
    waiting, finished = submit(fast_engine, total_timeout_ms=60_000), submit(fast_engine)
    finished.cancel()

    jump[0] = 400 * 86_400_000_000
    fast_engine.advance(seconds=30)

    assert (waiting["state"], finished["state"]) == ("QUEUED", "CANCELLED")
    assert "time jumped" in caplog.text


def test_mysql_sessions_that_were_dropped_while_idle_are_not_noticed(mysql_engine):
    delayed, worker = submit(mysql_engine, delay_ms=20_000), mysql_engine.worker("job")
    flush(mysql_engine)
    ours = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id != CONNECTION_ID()"
    for (session,) in sql(mysql_engine, ours):
        with suppress(StoreError):  # It may have ended by itself.
            sql(mysql_engine, f"KILL {session}")

    fresh = submit(mysql_engine, idempotency_key="looked up")
    mysql_engine.advance(seconds=17)

    assert [attempt.task_id for attempt in worker.attempts] == [fresh.id, delayed.id]


def test_a_row_locked_by_another_session_delays_a_batch_and_harms_nothing(mysql_engine, runner):
    task, worker = submit(mysql_engine), mysql_engine.worker("job")
    with closing(Session(mysql_engine.machine.database())) as other:
        runner(other.run(lambda connection: connection.execute("BEGIN", "SELECT * FROM orbit_namespaces FOR UPDATE")))
        worker.start_next().succeed()
        reply = mysql_engine.send("POST", "/v1/tasks", body("other"))
        mysql_engine.advance(seconds=1)
        assert not reply.done
        runner(other.run(lambda connection: connection.execute("ROLLBACK")))

    assert mysql_engine.wait(reply).status == 201
    assert (task.history(), counts(mysql_engine)) == (("SUCCEEDED", False, ["SUCCEEDED"]), {"ready": 1, "succeeded": 1})


@pytest.mark.parametrize("lost", ["last", "last but one"])
def test_a_lost_batch_that_was_only_in_the_journal_halts_the_namespace(engine, lost):
    flush(engine)
    submit(engine), submit(engine)
    batch = batch_number(engine) - (lost != "last")
    if lost != "last":  # A later batch shows the gap even to a node that remembers nothing.
        engine.crash()
    sql(engine, f"DELETE FROM orbit_journal WHERE batch = {batch}")
    if lost != "last":
        with suppress(Exception):
            engine.start()

    engine.advance(seconds=10)

    assert b"lost commits" in sql(engine, "SELECT halted FROM orbit_namespaces")[0][0]
