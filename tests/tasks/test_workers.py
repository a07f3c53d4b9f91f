"""Leases, offers, reconnects and routing."""

from datetime import timedelta

from orbit_sdk.wire import worker as wire
from orbit_sdk.wire.worker import HandlerOffer
from tests.tasks.helpers import LEASE_AND_A_BIT, body, counts, inputs, set_queue, submit, submit_all, succeed, when


def test_a_stalled_worker_cannot_overwrite_its_successor(engine):
    task, first = submit(engine, safety="IDEMPOTENT"), engine.worker("job")
    stalled = first.start_next()
    first.freeze()
    second = engine.worker("job")
    engine.advance(seconds=32)
    successor = second.start_next()

    stalled.succeed("from the first")
    first.thaw()
    assert task["state"] == "RUNNING"
    successor.succeed("from the second")

    assert (task["result"], task.history()[2]) == ("from the second", ["UNKNOWN", "SUCCEEDED"])
    assert successor.grant.fencing_number > stalled.grant.fencing_number
    assert successor.grant.token != stalled.grant.token


def test_a_frozen_worker_cannot_make_a_task_uncertain(fast_engine):
    frozen = fast_engine.worker("job")
    frozen.freeze()
    task = submit(fast_engine, mutex_key="m")
    fast_engine.worker("job", run=succeed)

    fast_engine.advance(seconds=4)
    frozen.thaw()

    assert (task.history(), frozen.attempts) == (("SUCCEEDED", False, ["SUCCEEDED"]), [])


def test_a_report_accepts_no_work_that_comes_after_it(fast_engine):
    first, worker = submit(fast_engine), fast_engine.worker("job")
    worker.start_next().succeed()
    worker.freeze()
    second = submit(fast_engine)

    fast_engine.advance(**LEASE_AND_A_BIT)

    assert (first["state"], second["state"], second["attempt_count"]) == ("SUCCEEDED", "QUEUED", 0)


def test_a_task_cancelled_or_paused_during_its_offer_does_not_start(fast_engine):
    worker = fast_engine.worker("job")
    worker.freeze()
    cancelled, paused = submit(fast_engine), submit(fast_engine)
    cancelled.cancel()
    set_queue(fast_engine, paused=True)

    worker.thaw()
    assert worker.attempts == []

    set_queue(fast_engine, paused=False)
    assert [attempt.task_id for attempt in worker.attempts] == [paused.id]


def test_overlapping_slow_offers_lose_no_task_while_records_move_to_their_tables(fast_engine):
    """The second offer begins after its task reached the table, while the first still keeps it in memory."""
    first = fast_engine.worker("a")
    first.freeze()
    submit(fast_engine, "a")
    task = submit(fast_engine, "b", delay_ms=2500)
    second = fast_engine.worker("b")
    second.freeze()

    fast_engine.advance(seconds=3.5)
    second.thaw()

    assert task["state"] == "RUNNING"


def test_grants_that_never_arrived_go_back_uncharged(engine):
    worker = engine.worker("job")
    worker.freeze()
    task = submit(engine, safety="IDEMPOTENT", max_attempts=1)
    assert task["state"] == "RUNNING"
    worker.disconnect()
    engine.restart()

    worker.reconnect()
    worker.start_next().succeed()

    assert task.history() == ("SUCCEEDED", False, ["SUCCEEDED"])


def test_an_uncharged_grant_keeps_earlier_attempts_and_its_place(fast_engine):
    task, worker = submit(fast_engine, input="first"), fast_engine.worker("job", capacity=1)
    worker.start_next().retry(after_ms=0)
    fast_engine.advance(seconds=1)
    submit(fast_engine, input="second")

    worker.start_next().report("NOT_STARTED")
    again = worker.start_next()

    assert (again.input, again.grant.generation, task.history()[2]) == ("first", 2, ["FAILED", "RUNNING"])


def test_a_lost_attempt_shows_after_one_lease_and_a_later_worker_runs_the_next(fast_engine):
    task = submit(fast_engine, safety="IDEMPOTENT", max_attempts=3)
    fast_engine.worker("job").lose()

    fast_engine.advance(seconds=29)
    assert task["state"] == "RUNNING"
    fast_engine.advance(seconds=2)
    assert task.attempts()[0]["error"]["code"] == "WORKER_LOST"

    fast_engine.advance(seconds=1)
    assert fast_engine.worker("job").start_next().grant.generation == 2


def test_a_worker_that_died_with_the_node_gets_one_lease_to_come_back(fast_engine):
    task, worker = submit(fast_engine), fast_engine.worker("job")
    fast_engine.crash()
    worker.lose()
    fast_engine.advance(minutes=10)
    fast_engine.start()

    fast_engine.advance(seconds=29)
    assert task["state"] == "RUNNING"
    fast_engine.advance(seconds=10)
    assert task["state"] == "RECONCILING"


def test_a_long_delayed_task_runs_once_and_on_time_whatever_restarts(fast_engine):
    task = submit(fast_engine, safety="IDEMPOTENT", delay_ms=300_000)
    workers = [fast_engine.worker("job", run=succeed) for _ in range(3)]
    for number in range(3):
        fast_engine.advance(seconds=50)
        fast_engine.restart(seconds=10)
        workers[number].lose()
        workers.append(fast_engine.worker("job", run=succeed))

    fast_engine.advance(hours=1)

    [attempt] = task.attempts()
    assert sum(len(worker.attempts) for worker in workers) == 1
    assert timedelta() <= when(attempt["authorized_at"]) - when(task["available_at"]) < timedelta(milliseconds=10)


def test_renewals_hold_a_long_attempt_and_write_nothing(fast_engine):
    task, worker = submit(fast_engine, safety="IDEMPOTENT"), fast_engine.worker("job")
    spare = fast_engine.worker("job")
    fast_engine.advance(seconds=3)
    commits = []
    fast_engine.node.node_state.commit_observers.append(lambda ownership, commit: commits.append(commit))

    for _ in range(50):
        fast_engine.advance(seconds=3)
    assert (commits, spare.attempts) == ([], [])

    worker.start_next().succeed()
    assert task.history() == ("SUCCEEDED", False, ["SUCCEEDED"])


def test_a_task_that_kills_its_workers_ends_and_others_finish(fast_engine):
    poison = submit(fast_engine, input="poison", safety="IDEMPOTENT", max_attempts=3)
    others = [submit(fast_engine, input="fine") for _ in range(3)]

    for _ in range(5):
        fast_engine.worker(
            "job",
            capacity=1,
            run=lambda attempt: attempt.worker.lose() if attempt.input == "poison" else succeed(attempt),
        )
        fast_engine.advance(seconds=35)

    assert poison.history() == ("FAILED", True, ["UNKNOWN"] * 3)
    assert poison["error"]["code"] == "WORKER_LOST"
    assert {task["state"] for task in others} == {"SUCCEEDED"}


def test_a_worker_cut_off_again_and_again_is_listed_once_at_full_capacity(fast_engine):
    worker = fast_engine.worker("job", capacity=3)
    for _ in range(5):
        worker.disconnect()
        fast_engine.advance(seconds=0.5)
        worker.reconnect()
        worker.reconnect()

    submit_all(fast_engine, [body()] * 5)

    assert [(view["id"], view["running"]) for view in fast_engine.items("/v1/workers")] == [(worker.id, 3)]


def test_many_workers_come_back_after_a_restart_and_each_held_result_counts_once(fast_engine):
    workers = [fast_engine.worker("job", capacity=1) for _ in range(450)]
    submit_all(fast_engine, [body(input=number) for number in range(200)])
    held = [attempt for worker in workers for attempt in worker.running]
    fast_engine.crash()
    for attempt in held:
        succeed(attempt)

    fast_engine.start()

    assert len(list(fast_engine.items("/v1/workers"))) == 450
    assert counts(fast_engine) == {"succeeded": 200}
    assert all(attempt.acknowledged for attempt in held)
    assert sum(len(worker.attempts) for worker in workers) == 200


def test_a_worker_that_returns_after_its_lease_is_told_to_stop(fast_engine):
    submit(fast_engine)
    worker = fast_engine.worker("job")
    worker.disconnect()
    fast_engine.advance(**LEASE_AND_A_BIT)

    worker.reconnect()

    assert worker.start_next().cancelled


def test_a_draining_worker_finishes_what_it_has_and_gets_no_more(fast_engine):
    task, worker = submit(fast_engine), fast_engine.worker("job")
    worker.drain()
    later = submit(fast_engine)
    fast_engine.restart()
    fast_engine.advance(minutes=2)

    worker.start_next().succeed()

    assert wire.Drained() in worker.frames
    assert (task["state"], later["state"]) == ("SUCCEEDED", "QUEUED")


def test_a_task_goes_only_to_a_worker_with_its_queue_handler_and_version(fast_engine):
    set_queue(fast_engine, "mail")
    old, new = fast_engine.worker("job"), fast_engine.worker(HandlerOffer("job", 2))
    mailer = fast_engine.worker("job", queues=["mail"])

    submit(fast_engine, input="nobody", handler_version=3)
    submit(fast_engine, "Job", input="nobody")
    submit(fast_engine, input="new", handler_version=2)
    submit(fast_engine, input="mail", queue_id="mail")
    submit(fast_engine, input="old")

    assert [inputs(worker.attempts) for worker in (old, new, mailer)] == [["old"], ["new"], ["mail"]]
    needed = fast_engine.get("/v1/handlers/needed")["items"]
    unserved = {(need["handler"], need["handler_version"]) for need in needed if not need["served"]}
    assert unserved == {("job", 3), ("Job", 1)}


def test_a_report_with_the_wrong_token_or_task_changes_nothing(fast_engine):
    task, worker = submit(fast_engine), fast_engine.worker("job")
    worker.start_next().raise_error()

    worker.send(wire.Reports([wire.Report(task_id, "f" * 32, "SUCCEEDED") for task_id in (task.id, "0" * 32, "'; --")]))
    fast_engine.run_until_idle()

    assert (task["state"], worker.connected) == ("RECONCILING", True)


def test_fencing_numbers_rise_across_queues_and_restarts(fast_engine):
    set_queue(fast_engine, "mail")
    worker = fast_engine.worker("job", queues=["default", "mail"], run=succeed)
    for queue in ("default", "mail", "default"):
        submit_all(fast_engine, [body(queue_id=queue)] * 50)
        fast_engine.restart()

    numbers = [attempt.grant.fencing_number for attempt in worker.attempts]
    assert len(numbers) == 150
    assert numbers == sorted(set(numbers))


def test_a_report_accepts_the_work_that_takes_its_slot_and_no_later_work(fast_engine):
    worker = fast_engine.worker("job", capacity=1)
    submit(fast_engine), submit(fast_engine)

    worker.start_next().succeed()
    worker.start_next().succeed()
    assert sum(isinstance(frame, wire.Offer) for frame in worker.frames) == 1

    worker.freeze()
    late = submit(fast_engine)
    fast_engine.advance(minutes=1)
    assert late.history() == ("QUEUED", False, [])


def test_a_task_that_changes_after_it_was_read_ahead_starts_as_it_is_now(engine):
    tasks = [submit(engine, input=number, debounce_key=str(number)) for number in range(4)]
    engine.restart()
    worker = engine.worker("job", capacity=1)
    first = worker.start_next()

    tasks[1].cancel()
    submit(engine, input="replaced", debounce_key="2")
    engine.advance(seconds=3)
    first.succeed()
    worker.start_next().succeed()
    worker.start_next().succeed()

    assert inputs(worker.attempts) == [0, 3, "replaced"]
