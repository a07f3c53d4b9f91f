import pytest

from tests.workflows.helpers import MIB, attempt_on, each, inputs, paged, ref, start

RESULTS = ref("steps", "map")


@pytest.fixture(autouse=True)
def _sweeps_of_several_pages(monkeypatch):
    monkeypatch.setattr("orbit.actors.workflows.instance.ITEMS_PER_READ", 2)


def answer(attempt, failing=(), total=10, size=3):
    if attempt.handler == "source":
        first = attempt.input["cursor"] or 0
        end = min(first + size, total)
        attempt.succeed({"items": list(range(first, end)), "next_cursor": end if end < total else None})
    elif attempt.input in failing:
        attempt.fail()
    else:
        attempt.succeed(attempt.input * 10)


def answer_all(worker, between=lambda: None, **options):
    while worker.running:
        answer(worker.running[-1], **options)
        between()


def test_a_list_gives_results_in_order_within_its_concurrency_through_restarts(engine, worker):
    flow = start(engine, {"map": each(ref("input"), concurrency=3)}, list(range(7)), output=RESULTS)
    flying = []

    answer_all(worker, lambda: (engine.restart(), flying.append(len(worker.running))))

    assert flow.outcome == ("SUCCEEDED", [0, 10, 20, 30, 40, 50, 60])
    assert (flying, inputs(worker.attempts)) == ([3, 3, 3, 3, 2, 1, 0], list(range(7)))


def test_an_empty_list_gives_an_empty_list(engine):
    assert start(engine, {"map": each([])}, output=RESULTS).outcome == ("SUCCEEDED", [])


def test_an_item_that_fails_or_lacks_a_field_can_be_tolerated(engine, worker):
    items = [{"n": 1}, {}, {"n": 3}]
    step = each(items, input=ref("item", "n"), business_key=ref("index"), tolerated_failures=2)
    flow = start(engine, {"map": step}, output=RESULTS)

    answer_all(worker, failing=[3])

    assert flow.outcome == ("SUCCEEDED", [10, None, None])
    assert [attempt.grant.business_key for attempt in worker.attempts] == ["0", "2"]
    failed = flow.list("items", step="map", state="FAILED")
    assert [(item["index"], item["error"]["code"]) for item in failed] == [(1, "MISSING_VALUE"), (2, "PERMANENT")]


def test_a_source_gives_counts_and_pageable_results_through_restarts(engine, worker):
    flow = start(engine, {"map": paged(concurrency=2, tolerated_failures=1)}, output=RESULTS)

    answer_all(worker, engine.restart, failing=[4])

    assert flow.outcome == ("SUCCEEDED", {"total": 10, "succeeded": 9, "failed": 1})
    assert inputs(worker.attempts, "work") == list(range(10))
    assert [request["cursor"] for request in inputs(worker.attempts, "source")] == [None, 3, 6, 9]
    outputs = [item["output"] for item in flow.list("items", step="map", limit=3)]
    assert outputs == [None if number == 4 else number * 10 for number in range(10)]


@pytest.mark.parametrize("step", [each(list(range(10))), paged()], ids=["list", "source"])
def test_recovery_retries_only_failed_items(engine, worker, step):
    flow = start(engine, {"map": {**step, "concurrency": 1, "tolerated_failures": 2}})

    answer_all(worker, failing=[1, 2, 4])
    assert flow.outcome == ("FAILED", "ITEMS_FAILED")
    assert "item 4" in flow.get()["error"]["message"]
    flow.recover()
    answer_all(worker, engine.restart)

    assert inputs(worker.attempts, "work") == [0, 1, 2, 3, 4, 1, 2, 4, 5, 6, 7, 8, 9]
    assert (flow.state, flow.step("map")["items"]) == ("SUCCEEDED", {"started": 10, "succeeded": 10, "failed": 0})


def test_a_failing_map_withdraws_waiting_items_and_collects_running_ones(engine):
    worker = engine.worker("work", capacity=2)
    flow = start(engine, {"map": each(list(range(8)), concurrency=6)}, output=RESULTS)

    attempt_on(worker, 0).fail()
    assert "items in flight" in flow.refused("recover", step="map", action="SKIP")
    answer_all(worker)
    assert flow.state == "FAILED"
    assert flow.list("items", step="map")[-1]["state"] == "CANCELLED"
    flow.recover()
    answer_all(worker)

    assert flow.outcome == ("SUCCEEDED", list(range(0, 80, 10)))
    assert sorted(inputs(worker.attempts)) == [0, *range(8)]


@pytest.mark.parametrize("page", [None, {"items": [1]}, {"items": 1, "next_cursor": None}, "fail"])
def test_a_bad_page_fails_the_map_and_recovery_asks_for_it_again(engine, worker, page):
    flow = start(engine, {"map": paged()})
    answer(worker.start_next())
    [second] = [attempt for attempt in worker.running if attempt.handler == "source"]

    second.fail() if page == "fail" else second.succeed(page)
    answer_all(worker)
    assert flow.outcome == ("FAILED", "PERMANENT" if page == "fail" else "WRONG_TYPE")
    flow.recover()
    answer_all(worker)

    assert (flow.state, inputs(worker.attempts, "work")) == ("SUCCEEDED", list(range(10)))


def test_an_empty_page_is_not_the_end(engine, worker):
    flow = start(engine, {"map": paged()}, output=RESULTS)

    worker.start_next().succeed({"items": [], "next_cursor": 9})
    answer_all(worker)

    assert flow.outcome == ("SUCCEEDED", {"total": 1, "succeeded": 1, "failed": 0})


def test_an_uncertain_item_keeps_its_place_until_it_is_resolved(engine, worker):
    flow = start(engine, {"map": each([1, 2], concurrency=1, tolerated_failures=1)}, output=RESULTS)
    first = worker.start_next()

    first.raise_error()
    engine.restart()
    assert (worker.running, flow.causes(), flow.get()["needs_attention"]) == ([], ["RECONCILING"], True)
    engine.post(f"/v1/tasks/{first.task_id}/resolve", {"outcome": "SUCCEEDED", "result": "found"})
    answer_all(worker)

    assert flow.outcome == ("SUCCEEDED", ["found", 20])


def test_results_that_outgrow_a_value_stop_the_map_at_once(engine, worker):
    flow = start(engine, {"map": each(list(range(9)), concurrency=1)})

    for _ in range(2):
        engine.restart()
        worker.start_next().succeed("x" * (MIB // 2))

    assert (flow.outcome, len(worker.attempts)) == (("FAILED", "TOO_LARGE"), 2)
    assert "paged `source`" in flow.get()["error"]["message"]


def test_a_wide_map_goes_through_a_small_queue(engine):
    engine.put("/v1/queues/default", {"max_backlog": 7})
    worker = engine.worker("work", "source", run=lambda attempt: answer(attempt, total=200, size=50))
    flow = start(engine, {"map": paged(concurrency=1000)})

    engine.advance(seconds=10)

    assert (flow.state, inputs(worker.attempts, "work")) == ("SUCCEEDED", list(range(200)))
