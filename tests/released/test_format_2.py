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
