"""Each reason for not running is named, with its fix, for the task and for its queue."""

import pytest

from orbit_sdk.wire.worker import HandlerOffer
from tests.tasks.helpers import causes, set_queue, submit, succeed, uncertain


def occupy(engine, capacity=5, **fields):
    engine.worker("job", capacity=capacity)
    return submit(engine, **fields)


def no_worker(engine):
    engine.worker("other")


def wrong_version(engine):
    engine.worker(HandlerOffer("job", 2))


def workers_busy(engine):
    return occupy(engine, capacity=1)


def paused(engine):
    engine.worker("job")
    set_queue(engine, paused=True)


def queue_concurrency(engine):
    set_queue(engine, max_concurrency=1)
    return occupy(engine)


def namespace_quota(engine):
    engine.put("/v1/namespace", {"max_concurrency": 1})
    return occupy(engine)


def rate_limit(engine):
    set_queue(engine, max_starts_per_second=0.1)
    occupy(engine)


def mutex_held(engine):
    return occupy(engine, mutex_key="m")


@pytest.mark.parametrize(
    "block",
    [no_worker, wrong_version, workers_busy, paused, queue_concurrency, namespace_quota, rate_limit, mutex_held],
)
def test_the_cause_its_fix_and_its_holder_are_named(fast_engine, block):
    holder = block(fast_engine)
    task = submit(fast_engine, mutex_key="m")

    for found in (task.causes(), causes(fast_engine)):
        [(code, cause)] = found.items()
        assert (code, bool(cause["fix"])) == (block.__name__.upper(), True)
        assert cause["task_ids"] == ([holder.id] if holder else [])


def test_a_mutex_held_by_an_uncertain_task_says_to_resolve_it(fast_engine):
    holder = uncertain(fast_engine, mutex_key="m")
    fast_engine.worker("job")
    task = submit(fast_engine, mutex_key="m")

    for cause in (task.causes()["MUTEX_HELD"], causes(fast_engine)["RECONCILING"], holder.causes()["RECONCILING"]):
        assert (cause["task_ids"], "orbit tasks resolve" in cause["fix"]) == ([holder.id], True)


def test_a_mutex_holder_in_another_queue_is_known_to_be_uncertain_while_it_is(fast_engine):
    set_queue(fast_engine, "other")
    holder = uncertain(fast_engine, mutex_key="m")
    task = submit(fast_engine, queue_id="other", mutex_key="m")
    assert f"orbit tasks resolve {holder.id}" in task.causes()["MUTEX_HELD"]["fix"]

    holder.resolve("RETRY")
    fast_engine.worker("doubtful")
    assert task.causes()["MUTEX_HELD"]["message"] == f"mutex key 'm' is held by task {holder.id}"


def test_a_delay_and_a_back_off_say_until_when(fast_engine):
    fast_engine.worker("job", run=lambda attempt: attempt.retry(after_ms=5000))
    delayed, retried = submit(fast_engine, delay_ms=5000), submit(fast_engine)

    assert delayed["available_at"] in delayed.causes()["DELAYED"]["message"]
    assert retried["next_attempt_at"] in retried.causes()["BACKOFF"]["message"]


def test_a_task_on_offer_is_in_line(fast_engine):
    fast_engine.worker("job").freeze()
    assert list(submit(fast_engine).causes()) == ["IN_LINE"]


def test_every_cause_is_listed_when_there_are_several(fast_engine):
    set_queue(fast_engine, paused=True, max_concurrency=0)
    assert list(submit(fast_engine, delay_ms=1).causes()) == ["DELAYED", "PAUSED", "QUEUE_CONCURRENCY", "NO_WORKER"]


def test_what_is_not_blocked_has_no_cause(fast_engine):
    fast_engine.worker("quick", run=succeed)
    running, finished = occupy(fast_engine), submit(fast_engine, "quick")
    assert running.causes() == finished.causes() == causes(fast_engine) == {}
