from collections import Counter
from datetime import timedelta

import pytest

from orbit.store import journal
from tests.workflows.helpers import (
    MIB,
    Instance,
    done,
    evict,
    inputs,
    loop,
    poll,
    publish,
    ref,
    refusal,
    start,
    task,
    timer,
    wait,
)


def signal_states(flow):
    return [signal["state"] for signal in flow.list("signals")]


def test_early_signals_are_kept_and_taken_oldest_first(engine):
    steps = {"nap": timer(60), "one": wait(after=["nap"]), "two": wait(after=["one"])}
    flow = start(engine, steps, output=[ref("steps", "one"), ref("steps", "two")])

    assert [flow.signal(payload=number)["state"] for number in (1, 2, 3)] == ["PENDING"] * 3
    engine.restart()
    engine.advance(seconds=61)

    assert flow.outcome == ("SUCCEEDED", [1, 2])
    settled = [(signal["state"], signal["consumed_by"]) for signal in flow.list("signals")]
    assert settled == [("CONSUMED", "one"), ("CONSUMED", "two"), ("REJECTED", None)]


def test_a_duplicate_changes_nothing(engine):
    flow = start(engine, {"one": wait(), "two": wait(after=["one"])})
    first = flow.signal(payload={"a": 1, "b": 2}, idempotency_key="k")
    events = flow.list("events")
    engine.restart()

    same = {"name": "go", "payload": {"b": 2, "a": 1}, "idempotency_key": "k"}
    again = engine.request("POST", f"{flow.path}/signals", same)

    assert (again.status, again.json) == (200, first)
    assert flow.refused("signals", name="go", payload=2, idempotency_key="k").startswith("CONFLICT")
    assert flow.list("events") == events


def test_a_late_signal_is_rejected(engine):
    flow = start(engine, {})

    late = flow.signal()

    assert (late["state"], late["reason"]) == ("REJECTED", "the workflow is already SUCCEEDED")
    assert (flow.list("signals"), flow.state) == ([late], "SUCCEEDED")


def test_an_open_wait_rejects_a_wrong_key_or_payload_and_stays_open(engine):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}}
    flow = start(engine, {"review": wait(correlation_key=ref("input"), schema=schema)}, 17)
    evict(engine)

    wrong = [flow.signal(payload={}, correlation_key="17 "), flow.signal(payload={})]
    unfit = flow.signal(payload={"ok": "yes"}, correlation_key="17")

    assert all("another `correlation_key`" in signal["reason"] for signal in wrong)
    assert "schema of step 'review' at /ok" in unfit["reason"]
    assert flow.signal(payload={"ok": True}, correlation_key="17")["consumed_by"] == "review"
    assert signal_states(flow) == ["REJECTED", "REJECTED", "REJECTED", "CONSUMED"]


def test_early_signals_are_judged_as_soon_as_they_can_be(engine):
    flow = start(engine, {"nap": timer(60), "go": wait(after=["nap"], correlation_key="k", schema={"type": "integer"})})
    flow.signal(payload=1, correlation_key="other")
    flow.signal(payload="text", correlation_key="k")
    flow.signal(payload=2, correlation_key="k", expires_at=(engine.now + timedelta(seconds=30)).isoformat())

    engine.advance(seconds=40)
    assert signal_states(flow) == ["REJECTED", "REJECTED", "EXPIRED"]
    engine.advance(seconds=40)

    assert (signal_states(flow), flow.state) == (["REJECTED", "REJECTED", "EXPIRED"], "RUNNING")


def test_parallel_waits_are_told_apart_by_key(engine):
    flow = start(engine, {name: wait(correlation_key=name) for name in "ab"})

    assert [flow.signal(correlation_key=key)["consumed_by"] for key in "bba"] == ["b", None, "a"]


def test_a_signal_finds_its_instance_by_business_key(engine):
    publish(engine, {"go": wait()})
    ids = [engine.post("/v1/workflows", {"definition": "flow", "business_key": key})["id"] for key in "aab"]
    address = {"name": "go", "definition": "flow", "business_key": "a"}

    assert engine.post("/v1/workflows/signals", address)["workflow_id"] == ids[1]
    assert engine.request("POST", "/v1/workflows/signals", {**address, "business_key": "c"}).status == 404


def test_one_of_several_racing_signals_wins(engine):
    flow = start(engine, {"go": wait()}, output=ref("steps", "go"))
    evict(engine)

    racing = [engine.send("POST", f"{flow.path}/signals", {"name": "go", "payload": number}) for number in range(8)]

    [winner] = [signal for reply in racing if (signal := engine.wait(reply).json)["state"] == "CONSUMED"]
    assert flow.outcome == ("SUCCEEDED", winner["payload"])
    assert Counter(signal_states(flow)) == {"CONSUMED": 1, "REJECTED": 7}


def test_five_hundred_signals_race_their_time_outs(engine):
    paths = {"signalled": task("signalled", after=["go"]), "timed out": task("timed out")}
    engine.worker("work", run=lambda attempt: attempt.succeed())
    publish(engine, {"go": wait(timeout_ms=ref("input"), on_timeout="timed out"), **paths}, output={"$status": "go"})
    starts = [{"definition": "flow", "input": 15_000 + number % 5} for number in range(500)]
    ids = [receipt["id"] for receipt in engine.post("/v1/workflows/batch", {"workflows": starts})["items"]]

    engine.advance(milliseconds=15_002)
    racing = [engine.send("POST", f"/v1/workflows/{id}/signals", {"name": "go"}) for id in ids]
    signals = [engine.wait(reply).json["state"] for reply in racing]
    engine.advance(seconds=1)

    endings = {flow["id"]: flow["output"] for flow in engine.items("/v1/workflows")}
    pairs = Counter(zip(signals, map(endings.get, ids), strict=True))
    assert {ending for _, ending in pairs} == {"SUCCEEDED", "TIMED_OUT"}
    assert all((signal == "CONSUMED") == (ending == "SUCCEEDED") for signal, ending in pairs)
    won = pairs["CONSUMED", "SUCCEEDED"]
    assert Counter(inputs(engine.workers[0].attempts)) == {"signalled": won, "timed out": 500 - won}
    assert signal_states(Instance(engine, ids[0])) == ["REJECTED"]


def test_a_time_out_that_has_no_branch_fails_the_workflow(engine):
    flow = start(engine, {"go": wait(timeout_ms=1000)})

    engine.advance(seconds=2)

    assert flow.outcome == ("FAILED", "TIMED_OUT")


@pytest.mark.parametrize("winner", ["signal", "query"])
def test_a_final_signal_races_the_query_in_flight(engine, worker, winner):
    flow = start(engine, {"ask": poll(signal="go"), "next": task(ref("steps", "ask"))})
    query = worker.start_next()
    moves = [lambda: flow.signal(payload="signal"), lambda: query.succeed(done("query"))]

    for move in moves if winner == "signal" else reversed(moves):
        move()
    worker.start_next().succeed()

    assert inputs(worker.attempts) == [None, winner]
    assert signal_states(flow) == ["CONSUMED" if winner == "signal" else "REJECTED"]
    assert query.cancelled == (winner == "signal")


def test_signals_are_limited_in_number_and_size(fast_engine, monkeypatch):
    engine = fast_engine
    flow = start(engine, {"never": wait("never"), "go": wait(after=["never"])})
    assert "1 MiB" in flow.refused("signals", name="go", payload="x" * MIB)
    flow.signal(payload="x" * 5000, idempotency_key="first")
    with monkeypatch.context() as patch:
        patch.setattr("orbit.domain.workflows.signals.MAX_SIGNAL_BYTES", 9000)
        assert flow.refused("signals", name="go", payload="x" * 5000).startswith("RESOURCE_EXHAUSTED")

    replies = [
        engine.wait(sent) for sent in [engine.send("POST", f"{flow.path}/signals", {"name": "go"}) for _ in range(1024)]
    ]

    assert [reply.status for reply in replies] == [201] * 1023 + [429]
    assert "1024 signals" in refusal(replies[-1])
    assert flow.signal(payload="x" * 5000, idempotency_key="first")["state"] == "PENDING"


def send_while_events_cannot_be_written(engine, flow, name):
    """The database refuses the commit that holds the events."""
    statements = journal._journal_statements

    def failing(connection, batch, anchor):
        if b"orbit_events" in batch.changes:
            return ["INSERT INTO no_such_table VALUES (1)"]
        return statements(connection, batch, anchor)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(journal, "_journal_statements", failing)
        assert flow.refused("signals", name=name).startswith("UNAVAILABLE")
    engine.advance(seconds=5)


def test_a_failed_event_write_rolls_back_the_signal_the_wait_and_the_successor(engine, worker):
    flow = start(engine, {"go": wait(), "next": task(after=["go"])})
    events = flow.list("events")

    send_while_events_cannot_be_written(engine, flow, "go")

    assert (flow.list("signals"), flow.states(), flow.list("events")) == ([], {"go": "ACTIVE"}, events)
    assert list(engine.items("/v1/tasks")) == worker.attempts == []
    flow.signal()
    assert len(worker.attempts) == 1


def test_seventy_pending_signals_are_rejected_all_or_none(engine):
    flow = start(engine, {"end": wait("end"), "go": wait(after=["end"], when=False)})
    ids = [flow.signal(payload=number)["id"] for number in range(70)]

    send_while_events_cannot_be_written(engine, flow, "end")
    assert (flow.state, signal_states(flow)) == ("RUNNING", ["PENDING"] * 70)
    flow.signal("end")

    *rejected, _ = flow.list("signals")
    assert {(signal["state"], signal["settled_at"]) for signal in rejected} == {
        ("REJECTED", flow.get()["completed_at"])
    }
    assert [event["aggregate_id"] for event in flow.list("events") if event["type"] == "REJECTED"] == ids[::-1]


def test_a_signal_that_only_a_child_waits_for_is_rejected_with_that_childs_id(engine):
    publish(engine, {"cancel": wait("cancel")}, "child", output=0)
    flow = start(engine, {"bill": loop(1, 9, definition="child")})

    sent = flow.signal("cancel")

    assert sent["state"] == "REJECTED" and flow.step("bill")["child_id"] in sent["reason"]


def test_a_signal_is_rejected_once_its_last_wait_has_ended(engine):
    flow = start(engine, {"nap": timer(1), "go": wait(after=["nap"]), "end": wait("end")})
    for _ in range(2):
        flow.signal()
    engine.advance(seconds=1)

    assert flow.signal()["reason"] == "every step that waits for it has ended"
    assert (flow.state, signal_states(flow)) == ("RUNNING", ["CONSUMED", "REJECTED", "REJECTED"])


def test_a_repeated_signal_by_key_does_not_reach_an_instance_that_has_started_since(engine):
    publish(engine, {"go": wait()})
    order = {"definition": "flow", "business_key": "o1"}
    signal = order | {"name": "go", "idempotency_key": "auto-0123"}
    first = engine.post("/v1/workflows", order)["id"]
    engine.post("/v1/workflows/signals", signal)
    second = engine.post("/v1/workflows", order)["id"]

    assert engine.post("/v1/workflows/signals", signal)["workflow_id"] == first
    assert engine.get(f"/v1/workflows/{second}")["state"] == "RUNNING"
