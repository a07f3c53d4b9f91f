"""What format 1 did not record is made up for, so that its work is not repeated either."""

import pytest


@pytest.mark.parametrize("how", ["", "bulk_"])
@pytest.mark.parametrize("where", ["table", "journal"])
def test_a_task_that_the_released_version_retried_is_not_retried_again(released, how, where):
    task, copy = released.task(f"{how}retried_in_{where}"), released.task(f"{how}retry_in_{where}")

    assert task["retried_as"] == copy.id
    assert released.engine.request("POST", f"{task.path}/retry").status == 409
    assert task.id not in released.engine.post("/v1/tasks/retry", {"filter": {"state": "FAILED"}})["task_ids"]


def test_a_parent_that_failed_under_the_released_version_goes_on_with_its_child(released):
    parent, child = released.workflow("failed_parent"), released.workflow("failed_child")

    parent.recover()

    assert (parent.state, child.state) == ("RUNNING", "RUNNING")
    assert [step["child_id"] for step in parent.list("steps") if step["state"] == "ACTIVE"] == [child.id]


def test_failures_of_the_released_version_are_open(released):
    engine = released.engine
    for kind, field in (("tasks", "needs_attention"), ("workflows", "open_failure")):
        shown_open = {each["id"] for each in engine.items(f"/v1/{kind}") if each[field]}
        assert {each["id"] for each in engine.items(f"/v1/{kind}", **{field: "true"})} == shown_open != set()


def test_correlation_keys_of_the_released_version_are_found(released):
    engine, flows = released.engine, [each["id"] for each in released.engine.items("/v1/workflows")]
    steps = [(flow, step) for flow in flows for step in engine.items(f"/v1/workflows/{flow}/steps")]
    keyed = [(flow, step["correlation_key"]) for flow, step in steps if step["correlation_key"]]
    assert keyed and all(flow in engine.get("/v1/search", q=key)["matched_by"] for flow, key in keyed)
