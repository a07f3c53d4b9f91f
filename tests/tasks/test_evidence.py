"""What an attempt reports or notes outlasts its worker and its node."""

import pytest

from orbit_sdk.wire.worker import MAX_NOTES, HandlerOffer
from tests.tasks.helpers import LEASE_AND_A_BIT, submit


@pytest.mark.parametrize("node_dies", ["before the lease ends", "after the lease ends", "first"])
def test_the_last_progress_of_a_lost_attempt_is_kept(engine, node_dies):
    task, worker = submit(engine), engine.worker("job")
    attempt = worker.start_next()
    attempt.progress("starting")
    attempt.progress({"bank_ref": "b7"})

    if node_dies == "first":
        engine.advance(seconds=1)
        engine.crash()
        worker.lose()
        engine.start()
    else:
        worker.lose()
        engine.advance(seconds=0 if node_dies == "before the lease ends" else 31)
        engine.restart()
    engine.advance(seconds=40)

    assert task["state"] == "RECONCILING"
    assert task["progress"] == task.attempts()[0]["progress"] == {"bank_ref": "b7"}


def test_each_attempt_keeps_its_own_progress_and_notes(engine):
    task, worker = submit(engine), engine.worker("job")
    for number in (1, 2):
        attempt = worker.start_next()
        attempt.progress(number)
        assert attempt.note(f"ref {number}")
        attempt.retry(after_ms=0)
    engine.restart()

    left = [(each["progress"], [note["value"] for note in each["notes"]]) for each in task.attempts()]
    assert left == [(1, ["ref 1"]), (2, ["ref 2"]), (None, [])]


def test_a_note_is_committed_before_it_is_answered_and_reaches_the_reconciler(engine):
    task, worker = submit(engine), engine.worker("job")
    attempt = worker.start_next()
    attempt.progress("calling")
    assert attempt.note({"bank_ref": "b7"})
    engine.crash()
    worker.lose()
    engine.start()

    reconciler = engine.worker(HandlerOffer("job", reconciles=True))
    engine.advance(minutes=2)

    grant = reconciler.start_next().grant
    assert (grant.reconcile, list(map(bytes, grant.notes))) == (True, [b'{"bank_ref":"b7"}'])
    assert bytes(grant.progress) == b'"calling"'
    assert [(note["generation"], note["value"]) for note in task["notes"]] == [(1, {"bank_ref": "b7"})]


def test_a_late_note_counts_only_while_its_attempt_is_still_in_question(engine):
    task, worker = submit(engine), engine.worker("job")
    attempt = worker.start_next()
    worker.disconnect()
    engine.advance(**LEASE_AND_A_BIT)
    worker.reconnect()

    assert attempt.note("in time")
    task.resolve("RETRY")
    assert not attempt.note("too late")
    assert [note["value"] for note in task["notes"]] == ["in time"]


def test_earlier_attempts_notes_make_room_for_new_ones(fast_engine):
    task, worker = submit(fast_engine), fast_engine.worker("job")
    first = worker.start_next()
    assert all(first.note(number) for number in range(MAX_NOTES))
    first.retry(after_ms=0)

    assert worker.start_next().note("new")

    assert [note["value"] for note in task["notes"]] == [*range(1, MAX_NOTES), "new"]
