"""What each way of ending an attempt does to a task, under each safety policy."""

from datetime import timedelta
from itertools import pairwise

import pytest

from orbit_sdk.wire.common import Failure
from tests.tasks.helpers import LEASE_AND_A_BIT, counts, refusal, submit, succeed, when

FAR = {"initial_ms": 10**7, "max_ms": 10**7}


def lose(attempt):
    attempt.worker.lose()
    attempt.worker.engine.advance(**LEASE_AND_A_BIT)


ENDINGS = {
    "returns": lambda attempt: attempt.succeed(1),
    "permanent": lambda attempt: attempt.fail(),
    "retry": lambda attempt: attempt.retry(),
    "raises": lambda attempt: attempt.raise_error(),
    "uncertain": lambda attempt: attempt.report("UNCERTAIN"),
    "interrupted": lambda attempt: attempt.report("INTERRUPTED"),
    "unstorable": lambda attempt: attempt.report("UNSTORABLE"),
    "too large": lambda attempt: attempt.succeed("x" * 2**20),
    "lost": lose,
    "times out": lambda attempt: attempt.worker.engine.advance(hours=1, seconds=1),
}
RECONCILING = ("RECONCILING", True, ["UNKNOWN"])
# The task under RECONCILE_ONLY, under IDEMPOTENT, and under IDEMPOTENT on its last attempt.
TABLE = {
    "returns": [("SUCCEEDED", False, ["SUCCEEDED"])] * 3,
    "permanent": [("FAILED", False, ["FAILED"])] * 3,
    "retry": [("QUEUED", False, ["FAILED"]), ("QUEUED", False, ["FAILED"]), ("FAILED", False, ["FAILED"])],
    "raises": [RECONCILING, ("QUEUED", False, ["FAILED"]), ("FAILED", False, ["FAILED"])],
    **{
        ending: [RECONCILING, ("QUEUED", True, ["UNKNOWN"]), ("FAILED", True, ["UNKNOWN"])]
        for ending in ("uncertain", "interrupted", "lost", "times out")
    },
    **{ending: [RECONCILING, *[("FAILED", True, ["UNKNOWN"])] * 2] for ending in ("unstorable", "too large")},
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_outcome_table_holds_before_and_after_a_restart(fast_engine, ending):
    tasks = []
    for number, policy in enumerate([{}, {"safety": "IDEMPOTENT"}, {"safety": "IDEMPOTENT", "max_attempts": 1}]):
        tasks.append(submit(fast_engine, f"job{number}", backoff=FAR, **policy))
        ENDINGS[ending](fast_engine.worker(f"job{number}").start_next())
        assert tasks[-1].history() == TABLE[ending][number]

    views = [fast_engine.get(task.path) for task in tasks]
    fast_engine.restart()
    assert [fast_engine.get(task.path) for task in tasks] == views


def test_a_finished_task_shows_its_attempt_with_times_in_order(engine):
    task = submit(engine, input={"n": 1}, delay_ms=500, business_key=" order 7 ")
    worker = engine.worker("job", name="first")
    engine.advance(seconds=1)
    worker.start_next().succeed([True])
    engine.restart()

    view, [attempt] = engine.get(task.path), task.attempts()
    assert (view["result"], view["business_key"], view["attempt_count"]) == ([True], " order 7 ", 1)
    assert (attempt["task_id"], attempt["generation"], attempt["worker"]) == (task.id, 1, "first")
    times = [
        view["created_at"],
        view["available_at"],
        *(attempt[f"{at}_at"] for at in ("claimed", "authorized", "ended")),
    ]
    assert times == sorted(times)
    assert all(len(time) == len("2030-01-01T00:00:00.000000Z") for time in times)
    assert view["completed_at"] == attempt["ended_at"]


def test_the_default_policy_is_the_safe_one(fast_engine):
    policy = submit(fast_engine)["policy"]
    assert (policy["safety"], policy["max_attempts"], policy["attempt_timeout_ms"]) == ("RECONCILE_ONLY", 5, 3_600_000)


def test_back_off_grows_to_its_cap_with_jitter_and_every_attempt_is_kept(engine):
    backoff = {"initial_ms": 10_000, "factor": 3, "max_ms": 100_000}
    task = submit(engine, safety="IDEMPOTENT", max_attempts=6, backoff=backoff)
    engine.worker("job", run=lambda attempt: attempt.raise_error(f"try {attempt.grant.generation}"))

    engine.advance(hours=1)

    attempts = list(engine.items(f"{task.path}/attempts", limit=4))
    assert [attempt["error"]["message"] for attempt in attempts] == [f"try {number}" for number in range(1, 7)]
    waits = [(when(b["claimed_at"]) - when(a["ended_at"])).total_seconds() for a, b in pairwise(attempts)]
    assert all(cap / 2 <= wait <= cap for wait, cap in zip(waits, [10, 30, 90, 100, 100], strict=True))
    assert waits[3] != waits[4]
    assert (task["state"], task["error"]["message"]) == ("FAILED", "try 6")


def test_retry_after_replaces_the_back_off_and_outlives_a_restart(fast_engine):
    submit(fast_engine)
    worker = fast_engine.worker("job")
    worker.start_next().retry(after_ms=600_000)

    fast_engine.restart(minutes=5)
    fast_engine.advance(seconds=299)
    assert worker.running == []

    fast_engine.advance(seconds=1)
    assert worker.start_next().grant.generation == 2


def test_an_earlier_unknown_attempt_marks_a_failure_but_not_a_success(fast_engine):
    failing, passing = (submit(fast_engine, safety="IDEMPOTENT") for _ in range(2))
    worker = fast_engine.worker("job")
    for attempt in worker.running:
        attempt.report("INTERRUPTED")
    fast_engine.advance(seconds=1)

    for attempt in worker.running:
        attempt.fail() if attempt.task_id == failing.id else attempt.succeed()

    assert failing.history() == ("FAILED", True, ["UNKNOWN", "FAILED"])
    assert passing.history() == ("SUCCEEDED", False, ["UNKNOWN", "SUCCEEDED"])


def test_a_duplicate_report_changes_nothing(fast_engine):
    task = submit(fast_engine)
    attempt = fast_engine.worker("job").start_next()
    attempt.succeed("first")
    before = fast_engine.get(task.path)

    fast_engine.advance(seconds=5)
    attempt.succeed("second")
    attempt.fail()

    assert fast_engine.get(task.path) == before
    assert counts(fast_engine) == {"succeeded": 1}


def test_a_huge_error_is_cut_on_a_character_boundary_and_marked(engine):
    task = submit(engine, safety="IDEMPOTENT", max_attempts=2)
    text = "€" * 350_000
    engine.worker("job", run=lambda attempt: attempt.report("RAISED", error=Failure("E", text, "Big", text)))

    engine.advance(seconds=10)

    errors = [task["error"], *(attempt["error"] for attempt in task.attempts())]
    assert len(errors) == 3
    for shown in (error[part] for error in errors for part in ("message", "traceback")):
        assert 16_000 < len(shown.encode()) <= 16 * 1024
        assert set(shown.removesuffix("\n[cut]")) == {"€"}
        assert shown.endswith("[cut]")


def test_a_task_not_started_in_time_fails_unrun(engine):
    start_by = engine.now + timedelta(minutes=1)
    task = submit(engine, start_by=start_by)
    engine.restart()
    engine.advance(minutes=2)

    assert task.history() == ("FAILED", False, [])
    assert task["error"]["code"] == "START_BY_PASSED"
    assert timedelta() <= when(task["completed_at"]) - start_by < timedelta(seconds=1)


def test_start_by_binds_only_the_first_attempt(fast_engine):
    task = submit(fast_engine, start_by=fast_engine.now + timedelta(seconds=1))
    worker = fast_engine.worker("job")
    worker.start_next().retry(after_ms=5000)

    fast_engine.advance(seconds=5)
    worker.start_next().succeed()

    assert task["state"] == "SUCCEEDED"


def test_a_start_by_in_the_past_never_reaches_a_waiting_worker(fast_engine):
    worker = fast_engine.worker("job", run=succeed)
    task = submit(fast_engine, safety="IDEMPOTENT", start_by=fast_engine.now - timedelta(seconds=1))
    assert (task["state"], worker.attempts) == ("FAILED", [])


def test_the_total_timeout_counts_from_admission_through_downtime(fast_engine):
    task = submit(fast_engine, total_timeout_ms=60_000)

    fast_engine.restart(minutes=2)
    fast_engine.worker("job")

    assert task.history() == ("FAILED", False, [])
    assert task["error"]["code"] == "DEADLINE_EXCEEDED"


@pytest.mark.parametrize(("safety", "state"), [("IDEMPOTENT", "FAILED"), ("RECONCILE_ONLY", "RECONCILING")])
def test_the_total_timeout_cuts_a_running_attempt_short(fast_engine, safety, state):
    task = submit(fast_engine, safety=safety, total_timeout_ms=10_000)
    fast_engine.advance(seconds=4)
    attempt = fast_engine.worker("job").start_next()
    assert attempt.grant.timeout_ms == 6000

    fast_engine.advance(seconds=6.1)

    assert attempt.cancelled
    assert task.history() == (state, True, ["UNKNOWN"])


def test_a_restart_does_not_extend_an_attempts_deadline(fast_engine):
    task = submit(fast_engine, attempt_timeout_ms=10_000)
    attempt = fast_engine.worker("job").start_next()

    fast_engine.restart(seconds=8)
    fast_engine.advance(seconds=2.1)

    assert attempt.cancelled
    assert task["error"]["code"] == "ATTEMPT_TIMEOUT"


def test_a_cancelled_waiting_task_never_runs(engine):
    ready, delayed = submit(engine), submit(engine, delay_ms=5000)
    assert [task.cancel()["state"] for task in (ready, delayed, ready)] == ["CANCELLED"] * 3

    worker = engine.worker("job")
    engine.advance(seconds=10)

    assert (worker.attempts, counts(engine)) == ([], {"cancelled": 2})


@pytest.mark.parametrize(
    ("safety", "ending", "history"),
    [
        ("RECONCILE_ONLY", "SUCCEEDED", ("SUCCEEDED", False, ["SUCCEEDED"])),
        ("RECONCILE_ONLY", "INTERRUPTED", RECONCILING),
        ("RECONCILE_ONLY", "RETRY", ("CANCELLED", False, ["FAILED"])),
        ("RECONCILE_ONLY", "NOT_STARTED", ("CANCELLED", False, [])),
        ("IDEMPOTENT", "INTERRUPTED", ("CANCELLED", True, ["CANCELLED"])),
        ("IDEMPOTENT", "RAISED", ("CANCELLED", False, ["FAILED"])),
    ],
)
def test_a_cancelled_running_task_ends_by_its_real_outcome(fast_engine, safety, ending, history):
    task = submit(fast_engine, safety=safety)
    attempt = fast_engine.worker("job").start_next()

    assert task.cancel()["state"] == "RUNNING"
    assert attempt.cancelled
    attempt.report(ending)

    assert task.history() == history


def test_a_cancel_reaches_a_worker_that_was_away_through_a_restart(fast_engine):
    task, worker = submit(fast_engine), fast_engine.worker("job")
    worker.disconnect()
    task.cancel()
    fast_engine.restart()

    worker.reconnect()

    assert worker.start_next().cancelled


def test_retry_makes_a_new_linked_task_once_for_each_key(engine):
    task = submit(engine, input="x" * 5000, mutex_key="m", idempotency_key="first")
    assert refusal(engine.request("POST", f"{task.path}/retry")) == (409, "CONFLICT")
    worker = engine.worker("job")
    worker.start_next().fail()
    engine.restart()

    made, again = (engine.request("POST", f"{task.path}/retry", {"idempotency_key": "again"}) for _ in range(2))

    assert (made.status, again.status, again.json["id"]) == (201, 200, made.json["id"])
    assert (made.json["source"], made.json["mutex_key"]) == ({"kind": "retry", "id": task.id}, "m")
    assert worker.start_next().input == "x" * 5000
    assert task["state"] == "FAILED"
    assert refusal(engine.request("POST", f"{task.path}/retry", {"idempotency_key": "first"})) == (409, "CONFLICT")


def test_progress_shows_while_running_and_is_kept_at_the_end(fast_engine):
    task = submit(fast_engine)
    attempt = fast_engine.worker("job").start_next()
    attempt.progress({"done": 3})
    attempt.progress("x" * 5000)
    assert task["progress"] == {"done": 3}

    attempt.succeed()
    fast_engine.restart()

    assert task["progress"] == {"done": 3}


def test_a_wait_returns_when_the_task_comes_to_rest_or_its_time_is_up(fast_engine):
    quick, slow = submit(fast_engine), submit(fast_engine)
    worker, began = fast_engine.worker("job"), fast_engine.now
    one = fast_engine.send("GET", f"{quick.path}?wait_ms=20000")
    many = fast_engine.send("POST", "/v1/tasks/wait", {"ids": [quick.id, slow.id], "wait_ms": 20_000})
    other = fast_engine.send("GET", f"{slow.path}?wait_ms=20000")
    fast_engine.advance(seconds=5)
    assert not (one.done or many.done)

    worker.start_next().raise_error()

    assert one.get().json["state"] == "RECONCILING"
    assert [(item["id"], item["effect_uncertain"]) for item in many.get().json["items"]] == [(quick.id, True)]
    assert fast_engine.wait(other).json["state"] == "RUNNING"
    assert fast_engine.now - began == timedelta(seconds=20)
