import pytest

from orbit.actors.operations import retention
from orbit.store import queries, tables
from tests.tasks.helpers import body, flush, sql, submit, submit_all, succeed, uncertain


def is_kept(task):
    return task.engine.request("GET", task.path).status == 200


def rows(engine):
    return {name: count for name in tables.ALL if (count := sql(engine, f"SELECT COUNT(*) FROM {name}")[0][0])}


def test_a_finished_task_and_all_of_its_rows_go_thirty_days_after_it_ended(engine):
    flush(engine)
    empty = rows(engine)
    fields = {"idempotency_key": "k", "input": "x" * 5000, "delay_ms": 10 * 86_400_000}
    task = submit(engine, **fields)
    engine.worker("job", run=lambda attempt: attempt.retry() if attempt.grant.generation < 3 else attempt.succeed())

    engine.advance(days=39, hours=23)
    assert submit(engine, **fields).id == task.id

    engine.advance(hours=2)
    flush(engine)
    assert (is_kept(task), rows(engine)) == (False, empty)
    assert submit(engine, **fields).id != task.id


def test_nothing_unfinished_or_uncertain_is_purged(engine):
    engine.put("/v1/namespace", {"retention_ms": 1000})
    kept = [
        uncertain(engine),
        submit(engine, "unserved"),
        submit(engine, "slow"),
        submit(engine, safety="IDEMPOTENT", max_attempts=1),
    ]
    resolved = uncertain(engine)
    engine.worker("slow")
    engine.worker("job", run=lambda attempt: attempt.report("INTERRUPTED"))
    resolved.resolve("FAILED")

    engine.advance(minutes=10)

    assert [is_kept(task) for task in (*kept, resolved)] == [True] * 4 + [False]


def test_a_large_purge_goes_in_small_batches_and_gets_past_what_it_must_keep(fast_engine):
    fast_engine.worker("kept", capacity=2000, run=lambda attempt: attempt.report("INTERRUPTED"))
    fast_engine.worker("job", capacity=2000, run=lambda attempt: attempt.fail())
    submit_all(fast_engine, [body("kept", safety="IDEMPOTENT", max_attempts=1)] * 1100 + [body()] * 2500)
    flush(fast_engine)
    commits = []
    fast_engine.node.node_state.commit_observers.append(lambda ownership, commit: commits.append(commit))

    fast_engine.advance(days=31)
    flush(fast_engine)

    assert rows(fast_engine)["orbit_tasks"] == 1100
    assert sum(commit.size > 10_000 for commit in commits) == 2


def test_the_journal_does_not_grow(fast_engine):
    fast_engine.worker("job", run=succeed)
    for _ in range(30):
        submit(fast_engine)
        fast_engine.advance(seconds=1)
    flush(fast_engine)

    assert sql(fast_engine, "SELECT COUNT(*) FROM orbit_journal")[0][0] <= 1


@pytest.mark.parametrize(("rests_for", "left"), [(retention.RESTS_FOR, range(20, 35)), (0, [0])])
def test_a_large_purge_rests_between_its_rounds_unless_it_has_lasted_long(engine, monkeypatch, rests_for, left):
    async def slow_ids(connection, namespace, selection, ids=queries.ids):
        if found := await ids(connection, namespace, selection):
            engine.scheduler.leap(engine.scheduler.now() + 100_000)
        return found

    submit_all(engine, [body()] * 40)
    engine.worker("job", run=lambda attempt: attempt.succeed())
    engine.advance(seconds=5)
    monkeypatch.setattr(retention, "PURGE_ROWS", 2)
    monkeypatch.setattr(retention, "RESTS_FOR", rests_for)
    monkeypatch.setattr(queries, "ids", slow_ids)

    engine.put("/v1/namespace", {"retention_ms": 1000})
    engine.advance(seconds=2.5)
    assert len(list(engine.items("/v1/tasks"))) in left

    engine.advance(seconds=10)
    assert not list(engine.items("/v1/tasks"))
