"""Any key of an order finds it, and a list can scan for text."""

import pytest

from tests.tasks.helpers import body, submit, submit_all
from tests.workflows.helpers import publish, ref, token, wait


def search(engine, q):
    return engine.get("/v1/search", q=q)["matched_by"]


def test_each_kind_of_key_finds_its_work(engine):
    publish(engine, {"paid": wait("paid", correlation_key=ref("input"))})
    begun = {"definition": "flow", "input": "psp-9", "idempotency_key": "order-9", "business_key": "shop-9 "}
    flow = engine.post("/v1/workflows", begun)["id"]
    keyed, labelled = submit(engine, idempotency_key="order-9"), submit(engine, business_key="shop-9")
    submit(engine, business_key="shop-90")

    for _ in range(2):
        assert search(engine, "order-9 ") == {flow: "idempotency_key", keyed.id: "idempotency_key"}
        assert search(engine, "shop-9") == {flow: "business_key", labelled.id: "business_key"}
        assert search(engine, "psp-9") == {flow: "correlation_key"}
        assert search(engine, f" {keyed.id.upper()}") == {keyed.id: "id"}
        assert search(engine, flow) == {flow: "id"}
        assert search(engine, "' OR 1=1 --") == search(engine, " ") == search(engine, "é" * 1000) == {}
        engine.post(f"/v1/workflows/{flow}/cancel")
        engine.restart()


def test_a_task_leads_to_its_retries(fast_engine):
    chain = [submit(fast_engine, idempotency_key="order-1").id]
    for _ in range(3):
        fast_engine.post(f"/v1/tasks/{chain[-1]}/cancel")
        chain.append(fast_engine.post(f"/v1/tasks/{chain[-1]}/retry")["id"])

    found = fast_engine.get("/v1/search", q="order-1")

    assert [task["id"] for task in found["tasks"]] == chain[::-1]
    assert [found["matched_by"][each] for each in chain] == ["idempotency_key", "retry", "retry", "retry"]


def test_a_search_says_what_it_left_out(fast_engine):
    fast_engine.put("/v1/queues/other", {})
    ids = submit_all(fast_engine, [body(business_key="many")] * 60)
    found = fast_engine.get("/v1/search", q="many")
    assert (found["truncated"], found["tasks"][0]["id"]) == (True, ids[-1])

    limited = token(fast_engine, "tasks:read", queues=["other"])
    for q in ("many", ids[0]):
        found = fast_engine.request("GET", f"/v1/search?q={q}", token=limited).json
        assert (found["matched_by"], found["truncated"], found["not_searched"]) == ({}, False, ["workflows"])
    assert fast_engine.request("GET", "/v1/search?q=many", token=token(fast_engine, "tasks:submit")).status == 403


@pytest.mark.parametrize("text", ["müller", "MÜLLER", 'say "hi"', "declined", "1234"])
def test_text_is_found_in_inputs_and_errors_however_it_was_written(fast_engine, text):
    sent = rb'{"handler": "job", "arguments": {"name": "M\u00fcller, say \"hi\"", "n": 1234, "pad": "%b"}}' % (
        b"x" * 2000
    )
    wanted = fast_engine.request("POST", "/v1/tasks", sent).json["id"]
    fast_engine.worker("job").start_next().fail("Declined")
    submit(fast_engine, "other", input="something else")

    assert [task["id"] for task in fast_engine.items("/v1/tasks", text=text)] == [wanted]
    assert list(fast_engine.items("/v1/tasks", text="arguments")) == []


def test_a_scan_takes_a_window_at_a_time(fast_engine):
    wanted = submit(fast_engine, input="needle")
    submit_all(fast_engine, [body(input="hay")] * 1500)

    first = fast_engine.get("/v1/tasks", text="needle")
    second = fast_engine.get("/v1/tasks", text="needle", cursor=first["next_cursor"])

    assert first["items"] == [] and first["scanned_to"] >= wanted["created_at"]
    assert ([task["id"] for task in second["items"]], second["next_cursor"]) == ([wanted.id], None)
