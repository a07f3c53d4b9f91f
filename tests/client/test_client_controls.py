"""Through the SDK, a control acts on what its caller saw, and an unanswered write is never denied."""

import pytest

from orbit.testing import Harness
from orbit_sdk import App, Client, Conflict, Flow, Permanent, TaskReconciling, Unavailable, WorkflowFailed, current_task
from orbit_sdk.codec import EncodeError
from orbit_sdk.wire.tasks import Backoff, Policy, SubmitTask
from tests.client.relay import LOSE_REPLY, Relay, refusal

app = App()


@app.task
def debit(cents: int) -> None: ...


@app.task(safety="IDEMPOTENT", max_attempts=3, backoff=Backoff(10, 3, 50))
def export() -> None:
    current_task().note("file 7")


@app.workflow
def pay(w: Flow, cents: int) -> None:
    w.task("debit", debit, cents)


@pytest.fixture
def harness():
    with Harness(app) as harness:
        yield harness


def test_of_two_who_saw_the_same_attempt_only_the_first_runs_it_again(harness):
    debits = harness.stub(debit, raises=TimeoutError())
    first = harness.client.submit(debit, 5)
    second = harness.client.task(first.id)
    with pytest.raises(TaskReconciling):
        first.result()
    second.get()

    first.resolve("RETRY")
    harness.run_until_idle()
    for stale in (second, harness.client.task(first.id)):
        with pytest.raises(Conflict, match="resolved attempt 1 as RETRY"):
            stale.resolve("RETRY")
    assert len(debits) == 2

    [seen] = harness.client.list_tasks(state="RECONCILING")
    assert harness.client.resolve_task(seen.id, "RETRY").state == "QUEUED"


@pytest.mark.parametrize("step", [None, "debit"])
def test_of_two_who_saw_the_same_failure_only_the_first_recovers_it(harness, step):
    debits = harness.stub(debit, raises=Permanent())
    first = harness.client.start(pay, 5)
    second = harness.client.workflow(first.id)
    with pytest.raises(WorkflowFailed):
        first.result()
    list(second.steps())

    for _ in range(2):
        first.recover(step)
        harness.run_until_idle()
        for stale in (second, first):
            with pytest.raises(Conflict, match="recovered the workflow"):
                stale.recover(step)
        first.get()

    assert len(debits) == 3


def test_options_amend_a_handlers_policy_and_a_policy_object_replaces_it(harness):
    harness.run_until_idle()

    def policy(target, **options):
        shown = harness.client.submit(target, **options).get().policy
        return shown.safety, shown.max_attempts, shown.backoff.initial_ms, shown.backoff.factor

    assert policy("export") == policy(export) == ("IDEMPOTENT", 3, 10, 3)
    assert policy("export", max_attempts=5, backoff=0.02) == ("IDEMPOTENT", 5, 20, 3)
    assert policy(export, policy=Policy(max_attempts=2)) == ("RECONCILE_ONLY", 2, 1000, 2)
    assert policy(debit, input=5, safety="IDEMPOTENT")[0] == "RECONCILE_ONLY"


def test_a_handler_notes_under_the_harness(harness):
    handle = harness.client.submit(export)
    handle.result()

    assert [bytes(note.value) for note in handle.get().notes] == [b'"file 7"']


@pytest.fixture(scope="module")
def node(module_launch):
    return module_launch.dev()


@pytest.mark.parametrize("later", [refusal(429, "RESOURCE_EXHAUSTED"), refusal(401, "UNAUTHENTICATED")])
@pytest.mark.parametrize("how", ["merged", "alone", "batch"])
def test_a_refusal_after_a_lost_reply_does_not_say_that_nothing_was_done(node, later, how):
    key = f"{how}-{later[0]}"
    with Relay(node) as relay, Client(relay.url, node.token, retries=2, merge=how == "merged") as client:
        relay.script.extend([LOSE_REPLY, later, later])

        with pytest.raises(Unavailable, match="may have been committed") as raised:
            if how == "batch":
                raise client.submit_batch([SubmitTask("debit", idempotency_key=key)])[0]
            client.submit("debit", idempotency_key=key)

        relay.script.clear()
        assert client.submit("debit", idempotency_key=raised.value.idempotency_key).duplicate


def test_a_resolve_whose_reply_is_lost_is_repeated_harmlessly(node, launch):
    source = """
        from orbit_sdk import App
        app = App()

        @app.task
        def doubtful(): raise TimeoutError
    """
    launch.worker(node, source)
    with Relay(node) as relay, Client(relay.url, node.token) as client:
        handle = client.submit("doubtful")
        with pytest.raises(TaskReconciling):
            handle.result(timeout=60)
        relay.script.append(LOSE_REPLY)

        assert handle.resolve("RETRY").resolution.generation == 1

        assert [body["generation"] for body in relay.bodies(f"/v1/tasks/{handle.id}/resolve")] == [1, 1]
        assert handle.get(wait=60).attempt_count == 2


def test_saving_a_schedule_does_not_roll_a_workflow_back_and_publishing_does(harness):
    old = App().workflow(name="report")(lambda w: 1)
    new = App().workflow(name="report")(lambda w: 2)
    client = harness.client
    for workflow in (old, new):
        client.request("POST", "/v1/workflow-definitions", dict, workflow.definition())

    client.put_schedule("nightly", old, cron="@yearly")
    assert client.start("report").result() == 2
    client.publish(old)
    assert client.start("report").result() == 1


def test_a_result_that_the_handler_could_not_have_given_is_refused_by_its_handle(harness):
    harness.stub(debit, raises=TimeoutError())
    handle = harness.client.submit(debit, 5)
    harness.run_until_idle()

    with pytest.raises(EncodeError):
        handle.resolve("SUCCEEDED", "oops")
    assert handle.get().state == "RECONCILING"
