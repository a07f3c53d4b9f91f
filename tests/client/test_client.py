"""What a client's calls do, against a real node and worker."""

# Fixtures are imported by name.
# ruff: noqa: F401, F811

import pickle
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import orbit_sdk
from orbit_sdk import Client
from orbit_sdk.client import path
from orbit_sdk.codec import DecodeError, EncodeError
from orbit_sdk.wire.queues import QueueView
from orbit_sdk.wire.tasks import Policy, TaskView
from tests.client import shop
from tests.client.client_fixtures import client, queue, relay, runtime, shop_node
from tests.client.shop import Order


def test_a_result_has_the_handlers_type(runtime, shop_node):
    async def story(client):
        handle = await client.submit(shop.double, Order("a", 2**70))
        assert await handle.result(timeout=60) == Order("a", 2**71)
        assert await client.task(handle.id, shop.double).result() == Order("a", 2**71)
        assert await client.task(handle.id).result(timeout=0) == {"id": "a", "cents": 2**71}
        assert (await handle.get()).state == "SUCCEEDED"
        with pytest.raises(DecodeError, match="succeeded, but its result does not fit"):
            await client.task(handle.id, shop.decline).result()

    runtime.run(story, shop_node.url, shop_node.token)


def test_a_failure_brings_the_remote_traceback_and_survives_pickling(client):
    handle = client.submit(shop.decline, "no funds")
    with pytest.raises(orbit_sdk.TaskFailed, match=r"(?s)no funds.*Remote traceback.*in decline") as raised:
        handle.result(timeout=60)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.id, str(copy)) == (handle.id, str(raised.value))
    assert client.task(handle.retry().id).get().source.id == handle.id


def test_an_unknown_outcome_is_no_failure_and_can_be_resolved(client):
    [handle] = client.submit_many(shop.charge, [5])
    with pytest.raises(orbit_sdk.TaskReconciling, match=f"(?s)bank hung up.*orbit tasks resolve {handle.id}") as raised:
        handle.result(timeout=60)
    assert not isinstance(raised.value, orbit_sdk.TaskFailed)
    assert [attempt.state for attempt in handle.attempts()] == ["UNKNOWN"]
    handle.resolve("SUCCEEDED", "ch_1", reason="seen at the bank")
    assert handle.result(timeout=60) == "ch_1"


def test_a_wait_that_runs_out_leaves_the_task_alone(runtime, shop_node, queue):
    async def story(client):
        handle = await client.submit("idle")
        for timeout in (0, 0.02):
            with pytest.raises(TimeoutError, match=f"orbit tasks explain {handle.id}"):
                await handle.result(timeout)
        assert (await handle.explain()).causes
        await handle.cancel()
        with pytest.raises(orbit_sdk.TaskCancelled):
            await handle.result(60)

    runtime.run(story, shop_node.url, shop_node.token, queue_id=queue)


def test_options_amend_the_handlers_policy(client, queue):
    start_by = datetime(2100, 1, 1, tzinfo=UTC)
    task = client.submit(
        shop.echo,
        queue=queue,
        priority="HIGH",
        mutex_key="m",
        delay=timedelta(hours=1),
        start_by=start_by,
        attempt_timeout=1.5,
        total_timeout_ms=10**10,
        backoff=2,
        policy={"max_attempts": 9},
        business_key=None,
    ).get()
    assert (task.queue_id, task.priority_level, task.mutex_key, task.start_by) == (queue, "HIGH", "m", start_by)
    assert task.available_at - task.created_at == timedelta(hours=1)
    policy = task.policy
    assert (policy.safety, policy.max_attempts, policy.backoff.initial_ms) == ("IDEMPOTENT", 9, 2000)
    assert (policy.attempt_timeout_ms, policy.total_timeout_ms) == (1500, 10**10)
    assert client.submit(shop.echo, queue=queue, policy=Policy()).get().policy.safety == "RECONCILE_ONLY"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda client: client.submit("x", prio=1), TypeError, "no option 'prio'"),
        (lambda client: client.submit("x", delay=1, delay_ms=1), TypeError, "not both"),
        (lambda client: client.submit("x", delay=-1), ValueError, "delay must be"),
        (lambda client: client.submit("x", max_attempts=0), ValueError, "max_attempts"),
        (lambda client: client.submit("x", float("nan")), EncodeError, "nan"),
        (lambda client: client.submit(print), TypeError, "@app.task"),
        (lambda client: client.start(shop.echo), TypeError, "client.submit"),
        (lambda client: client.submit_many("x", [1, 2, object()]), EncodeError, "Input 2"),
        (lambda client: client.submit_many("x", {"a": 1}), TypeError, "list of inputs"),
        (lambda client: client.submit_many("x", [1], idempotency_key="k"), TypeError, "idempotency_keys"),
        (lambda client: client.submit_many("x", [1, 2], idempotency_keys=["k"]), ValueError, "each of the 2"),
        (lambda client: client.task("7"), orbit_sdk.InvalidArgument, "32 hex digits"),
        (lambda client: client.cancel_tasks(queue="q"), TypeError, "no option 'queue'"),
        (lambda client: client.request("GET", "/a\r\nB: c", dict), orbit_sdk.InvalidArgument, "build the path"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(relay, call, error, message):
    with Client(relay.url, relay.node.token) as client, pytest.raises(error, match=message):
        call(client)
    assert relay.requests == []


def test_a_key_gives_the_original_task_or_a_conflict(client, queue):
    first, again = (client.submit("x", 1, queue=queue, idempotency_key=queue) for _ in range(2))
    assert (first, first.duplicate, again.duplicate) == (again, False, True)
    with pytest.raises(orbit_sdk.Conflict) as raised:
        client.submit("x", 2, queue=queue, idempotency_key=queue)
    assert (raised.value.idempotency_key, len(raised.value.request_id)) == (queue, 32)


def test_items_of_submit_many_fail_one_by_one(client, queue):
    with pytest.raises(orbit_sdk.TooLarge, match="1 of 3 items failed, first item 1") as raised:
        client.submit_many("x", [0, "x" * 2**20, 2], queue=queue)
    first, refused, last = raised.value.batch
    assert [bytes(handle.get().input) for handle in (first, last)] == [b"0", b"2"]
    assert refused.idempotency_key


def test_outcomes_put_errors_in_place_and_results_raises_them(client):
    handles = [client.submit(shop.decline, reason) for reason in ("", "no", "")]
    first, second, third = client.outcomes(handles, timeout=60)
    assert (first, type(second), third) == ("accepted", orbit_sdk.TaskFailed, "accepted")
    with pytest.raises(orbit_sdk.TaskFailed):
        client.results(handles)


def test_lists_and_bulk_calls_follow_their_cursors(client, queue):
    ids = [handle.id for handle in client.submit_many("x", range(1100), queue=queue)]
    assert [task.id for task in client.list_tasks(queue_id=queue)] == ids[::-1]
    assert len(list(client.paginate("/v1/tasks", TaskView, query={"queue_id": queue}, limit=130))) == 130
    assert sorted(client.cancel_tasks(queue_id=queue, dry_run=True).task_ids) == ids
    assert client.request("GET", path("/v1/queues/{}", queue), QueueView).counts.ready == 1100
    assert sorted(client.cancel_tasks(queue_id=queue).task_ids) == ids
    assert list(client.list_tasks(queue_id=queue, state="QUEUED")) == []


async def test_an_async_client_iterates_lists(shop_node, queue):
    async with orbit_sdk.AsyncClient(shop_node.url, shop_node.token, queue_id=queue) as client:
        handles = await client.submit_many("x", range(120))
        assert [task.id async for task in client.list_tasks(queue_id=queue)][::-1] == [each.id for each in handles]
        assert [attempt async for attempt in handles[0].attempts()] == []


def test_a_queue_setting_stays_until_it_is_lifted(client, queue):
    client.update_queue(queue, max_concurrency=3, ageing=timedelta(minutes=1))
    assert client.update_queue(queue, paused=True).max_concurrency == 3
    lifted = client.update_queue(queue, max_concurrency=None)
    assert (lifted.max_concurrency, lifted.ageing_ms, lifted.paused) == (None, 60_000, True)


def test_a_token_has_only_its_scopes_and_none_once_revoked(client, shop_node):
    token = client.create_token("reader", ["queues:read"])
    with Client(shop_node.url, token.token) as reader:
        assert reader.get_queue().queue_id == "default"
        assert token.token not in repr(reader) + repr(reader.credentials)
        with pytest.raises(orbit_sdk.PermissionDenied):
            reader.submit("x")
        client.revoke_token(token.id)
        with pytest.raises(orbit_sdk.Unauthenticated):
            reader.get_queue()


def test_a_workflow_is_published_once_and_after_its_children(relay):
    with Client(relay.url, relay.node.token) as client:
        first = client.start(shop.quadruple_all, [Order("a", 1), Order("b", 2)])
        others = client.start_many(shop.quadruple, [Order("c", 3), Order("d", 4)])
        by_name = client.start("quadruple", Order("e", 5))
        assert first.result(timeout=60) == [Order("a", 4), Order("b", 8)]
        assert client.results(others, timeout=60) == [Order("c", 12), Order("d", 16)]
        assert by_name.result(timeout=60) == {"id": "e", "cents": 20}
        assert [item.index for item in first.items("each")] == [0, 1]
        assert [step.name for step in by_name.steps()] == ["first", "second"]
    child, parent = relay.bodies("/v1/workflow-definitions")
    assert (child["name"], parent["steps"]["each"]["version"]) == ("quadruple", 1)


def test_signals_and_controls_reach_a_workflow(client):
    by_id, by_key, unwanted = (client.start(shop.approval, business_key=key) for key in "abc")
    assert by_id.pause().state == "PAUSED"
    by_id.signal("review", True)
    by_id.resume()
    client.signal_by_key(shop.approval, "b", "review", False)
    unwanted.cancel(reason="a mistake")
    yes, no, cancelled = client.outcomes([by_id, by_key, unwanted], timeout=60)
    assert (yes, no, type(cancelled)) == (True, False, orbit_sdk.WorkflowCancelled)
    assert [signal.state for signal in by_id.signals()] == ["CONSUMED"]
    assert by_id.event(next(by_id.events()).id).workflow_id == by_id.id
    assert by_id.source().kind == "caller"


def test_a_failed_workflow_gives_its_result_after_recovery(client):
    handle = client.start(shop.pay, "no funds")
    with pytest.raises(orbit_sdk.WorkflowFailed, match="no funds"):
        handle.result(timeout=60)
    handle.recover("pay", action="SKIP", output="paid in cash")
    assert handle.result(timeout=60) == "paid in cash"


def test_importing_the_sdk_loads_no_event_loop():
    code = "import sys, orbit_sdk; print(sorted({'trio', 'asyncio'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_manuals_examples_run(launch, point_at):
    manual = (Path(__file__).parents[2] / "docs/how-to/clients.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)
    node = launch.dev()
    launch.worker(node, blocks[0])
    point_at(node)
    exec("\n".join(blocks), {"__name__": "manual"})
    assert node.api.get("/v1/queues/default")["counts"]["succeeded"] == 7
