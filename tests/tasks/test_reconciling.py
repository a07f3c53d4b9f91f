"""The three ways out of RECONCILING, and that there is no other."""

import pytest
from msgspec import Raw

from orbit_sdk.wire import worker as wire
from orbit_sdk.wire.worker import HandlerOffer
from tests.tasks.helpers import LEASE_AND_A_BIT, counts, refusal, set_queue, submit, uncertain

RECONCILER = HandlerOffer("doubtful", reconciles=True)


def test_time_cancels_deadlines_and_restarts_do_not_end_it(engine):
    task = uncertain(engine, total_timeout_ms=1000)
    worker = engine.worker("doubtful")

    assert task.cancel()["state"] == "RECONCILING"
    engine.restart()
    engine.advance(days=90)

    assert (task.history(), worker.attempts) == (("RECONCILING", True, ["UNKNOWN"]), [])
    assert task["error"]["traceback"] == "Traceback: something broke"
    assert counts(engine) == {"reconciling": 1}
    for action, body in [("retry", {}), ("resolve", {"outcome": "RETRY"})]:
        assert refusal(engine.request("POST", f"{task.path}/{action}", body)) == (409, "CONFLICT")


def test_an_operator_resolves_it_once(fast_engine):
    paid, unpaid = uncertain(fast_engine), uncertain(fast_engine)

    assert paid.resolve("SUCCEEDED", result={"id": 7})["result"] == {"id": 7}
    assert unpaid.resolve("FAILED", reason="the bank has no record")["error"]["message"] == "the bank has no record"

    assert paid.history() == ("SUCCEEDED", False, ["UNKNOWN"])
    assert unpaid.history() == ("FAILED", False, ["UNKNOWN"])
    assert refusal(fast_engine.request("POST", f"{paid.path}/resolve", {"outcome": "FAILED"})) == (409, "CONFLICT")


def test_a_result_goes_only_with_success(fast_engine):
    reply = fast_engine.request("POST", f"{uncertain(fast_engine).path}/resolve", {"outcome": "FAILED", "result": 1})
    assert refusal(reply) == (400, "INVALID_ARGUMENT")


def test_resolving_with_retry_adds_exactly_one_attempt(fast_engine):
    task = uncertain(fast_engine, max_attempts=1)
    fast_engine.worker("doubtful", run=lambda attempt: attempt.retry())

    task.resolve("RETRY")
    fast_engine.advance(hours=1)

    assert task.history() == ("FAILED", False, ["UNKNOWN", "FAILED"])


def test_the_reconciler_is_asked_after_a_delay_until_it_knows(engine):
    task = uncertain(engine, input="order", reconcile_after_ms=60_000, mutex_key="account")
    worker = engine.worker(RECONCILER)
    engine.advance(seconds=59)
    assert worker.attempts == []

    for ending in ("UNCERTAIN", "RAISED", "PERMANENT"):
        engine.advance(seconds=60)
        worker.start_next().report(ending)
        assert task["state"] == "RECONCILING"
    engine.restart()
    engine.advance(seconds=61)
    probe = worker.start_next()
    probe.succeed("found")

    assert (probe.grant.reconcile, probe.input, task["result"]) == (True, "order", "found")
    assert task.history() == ("SUCCEEDED", False, ["UNKNOWN"])


@pytest.mark.parametrize(("max_attempts", "state"), [(2, "RUNNING"), (1, "FAILED")])
def test_not_applied_means_a_retry_while_attempts_remain(fast_engine, max_attempts, state):
    task = uncertain(fast_engine, max_attempts=max_attempts)
    worker = fast_engine.worker(RECONCILER)
    fast_engine.advance(seconds=30)

    worker.start_next().retry()

    assert (task["state"], task["effect_uncertain"]) == (state, False)


def test_a_lost_reconciler_is_asked_again(fast_engine):
    uncertain(fast_engine)
    first = fast_engine.worker(RECONCILER)
    fast_engine.advance(seconds=30)
    assert len(first.running) == 1
    first.lose()
    second = fast_engine.worker(RECONCILER)

    fast_engine.advance(seconds=62)

    assert second.start_next().grant.reconcile


def test_a_verdict_on_an_earlier_attempt_does_not_settle_a_later_one(fast_engine):
    task = uncertain(fast_engine)
    worker = fast_engine.worker(RECONCILER)
    fast_engine.advance(seconds=30)
    slow_probe = worker.start_next()
    task.resolve("RETRY")
    worker.start_next().raise_error()

    slow_probe.retry()

    assert task.history() == ("RECONCILING", True, ["UNKNOWN", "UNKNOWN"])


def test_the_reconciler_waits_until_a_timed_out_handler_has_stopped(fast_engine):
    submit(fast_engine, "doubtful", attempt_timeout_ms=1000)
    worker = fast_engine.worker(RECONCILER)
    hung = worker.start_next()
    fast_engine.advance(minutes=5)
    fast_engine.restart()
    fast_engine.advance(minutes=5)
    assert worker.attempts == [hung]

    hung.report("INTERRUPTED")
    fast_engine.advance(seconds=30)

    assert worker.start_next().grant.reconcile


@pytest.mark.parametrize(
    ("ending", "history"),
    [
        ("SUCCEEDED", ("SUCCEEDED", False, ["SUCCEEDED"])),
        ("PERMANENT", ("FAILED", False, ["FAILED"])),
        ("RETRY", ("QUEUED", False, ["FAILED"])),
        ("INTERRUPTED", ("RECONCILING", True, ["UNKNOWN"])),
    ],
)
def test_the_lost_workers_late_report_settles_it(fast_engine, ending, history):
    task, worker = submit(fast_engine), fast_engine.worker("job")
    attempt = worker.start_next()
    worker.disconnect()
    attempt.report(ending)
    fast_engine.advance(**LEASE_AND_A_BIT)
    fast_engine.restart()
    assert task["state"] == "RECONCILING"

    worker.reconnect()

    assert (task.history(), attempt.acknowledged) == (history, True)


@pytest.mark.parametrize("outcome", ["FAILED", "RETRY"])
def test_a_late_report_cannot_undo_a_resolution(fast_engine, outcome):
    task, worker = submit(fast_engine), fast_engine.worker("job")
    stale = worker.start_next()
    worker.disconnect()
    fast_engine.advance(**LEASE_AND_A_BIT)
    task.resolve(outcome)
    fast_engine.worker("job", run=lambda attempt: attempt.raise_error())
    before = fast_engine.get(task.path)

    stale.succeed("too late")
    worker.reconnect()

    evidence = dict.fromkeys(["notes", "effect_uncertain", "needs_attention"])
    assert (fast_engine.get(task.path) | evidence, stale.acknowledged) == (before | evidence, True)


def test_a_running_reconciler_still_counts_against_the_limits_after_a_restart(engine):
    set_queue(engine, max_concurrency=1)
    uncertain(engine)
    worker = engine.worker(RECONCILER, "job")
    engine.advance(seconds=30)
    probe, waiting = worker.start_next(), submit(engine)

    engine.restart()
    assert waiting["state"] == "QUEUED"

    probe.report("INTERRUPTED")
    assert waiting["state"] == "RUNNING"


def test_a_late_success_in_the_same_frame_as_the_reconcilers_retry_is_not_run_again(fast_engine):
    task = submit(fast_engine, reconcile_after_ms=1000)
    worker = fast_engine.worker(HandlerOffer("job", reconciles=True))
    first = worker.start_next()
    worker.disconnect()
    fast_engine.advance(seconds=40)
    worker.reconnect()
    fast_engine.advance(seconds=2)
    reconciler = worker.start_next()
    first.note("paying")

    late = wire.Report(task.id, first.grant.token, "SUCCEEDED", Raw(b'"paid"'))
    worker.send(wire.Reports([late, wire.Report(task.id, reconciler.grant.token, "RETRY")]))
    fast_engine.advance(seconds=2)

    assert (task["state"], task["result"], task["attempt_count"]) == ("SUCCEEDED", "paid", 1)
