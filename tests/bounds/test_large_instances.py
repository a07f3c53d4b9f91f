"""What one instance keeps is bounded, and so is what waits for it in the inbox. The limits are scaled down."""

import pytest

from tests.workflows.helpers import each, evict, loop, paged, ref, start, task, timer, wait

LARGE = "x" * 50_000
FULL = {f"fill-{number}": task() for number in range(4)}


@pytest.fixture
def engine(fast_engine, monkeypatch):
    monkeypatch.setattr("orbit.domain.workflows.kept.MAX_KEPT_BYTES", 210_000)
    return fast_engine


def large_unless_told(attempt):
    attempt.succeed(LARGE if attempt.input is None else attempt.input)


def test_past_the_limit_a_step_succeeds_without_its_large_output(engine):
    engine.worker("work", run=large_unless_told)
    steps = FULL | {"sleep": timer(60, after=list(FULL)), "large": task(after=["sleep"])}
    flow = start(engine, steps | {"small": task(7, after=["large"])}, output=ref("steps", "small"))
    evict(engine)
    engine.advance(seconds=60)

    step = flow.step("large")
    assert (step["state"], step["output"], step["error"]["code"]) == ("SUCCEEDED", None, "TOO_LARGE")
    assert flow.outcome == ("SUCCEEDED", 7)


def test_an_output_that_was_not_kept_passes_for_no_default_and_is_undone_by_no_guess(engine):
    worker = engine.worker("work", "undo", run=large_unless_told)
    reader = task({"$first": [ref("steps", "large"), 0]}, after=["large"])
    flow = start(engine, FULL | {"large": task(after=list(FULL), compensate="undo"), "reader": reader})

    assert "'large' was not kept" in flow.step("reader")["error"]["message"]
    assert (flow.state, flow.get()["needs_attention"], len(worker.attempts)) == ("SETTLING", True, 5)


@pytest.mark.parametrize("step", [each([LARGE]), paged(), loop(1, 5, state=LARGE), loop(1, 5)])
def test_a_map_or_loop_with_no_room_fails_and_says_why(engine, step):
    engine.worker("work", run=lambda attempt: attempt.succeed(LARGE))
    engine.worker("source", run=lambda attempt: attempt.succeed({"items": [LARGE], "next_cursor": None}))
    flow = start(engine, FULL | {"last": step | {"after": list(FULL)}})

    assert flow.outcome == ("FAILED", "TOO_LARGE")
    assert "64 MiB" in flow.get()["error"]["message"]


def test_maps_and_loops_give_their_room_back(engine):
    engine.worker("work", run=lambda attempt: attempt.succeed(0))
    engine.worker("carry", run=lambda attempt: attempt.succeed({"n": attempt.input["n"] + 1, "pad": LARGE}))
    steps = {"0": loop(0, 20, handler="carry", state={"n": 0}) | {"until": {"$ge": [ref("state", "n"), 10]}}}
    steps |= {str(number): each([LARGE], after=[str(number - 1)]) for number in range(1, 10)}

    assert start(engine, steps, output=ref("steps", "9")).outcome == ("SUCCEEDED", [0])


def test_long_errors_are_cut_past_the_limit(engine):
    engine.worker("work", capacity=100, run=lambda attempt: attempt.fail("e" * 16_000))
    flow = start(engine, {str(number): task() for number in range(50)})

    assert 200_000 < sum(len(step["error"]["message"]) for step in flow.list("steps")) < 300_000


def test_awaited_signals_do_not_pass_both_limits(engine, monkeypatch):
    monkeypatch.setattr("orbit.domain.workflows.signals.MAX_SIGNAL_BYTES", 60_000)
    flow = start(engine, {str(number): wait() for number in range(5)})
    for _ in range(4):
        flow.signal(payload=LARGE)

    assert flow.refused("signals", name="go", payload=LARGE).startswith("TOO_LARGE")
    flow.signal(payload="a reference")
    assert flow.state == "SUCCEEDED"


def test_large_items_start_a_few_at_a_time(engine, monkeypatch):
    def page(attempt):
        number = attempt.input["cursor"] or 0
        attempt.succeed({"items": [LARGE], "next_cursor": number + 1 if number < 19 else None})

    monkeypatch.setattr("orbit.domain.workflows.maps.ITEM_BYTES_IN_FLIGHT", 3 * len(LARGE))
    engine.worker("source", run=page)
    worker = engine.worker("work", capacity=100)
    flow = start(engine, {"all": paged(concurrency=100)})

    while worker.running:
        assert len(worker.running) <= 3
        evict(engine)
        worker.running[0].succeed()
    assert (flow.state, len(worker.attempts)) == ("SUCCEEDED", 20)
