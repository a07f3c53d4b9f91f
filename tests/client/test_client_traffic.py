"""What a client sends: merging, retries and connections, seen from a relay in front of a real node."""

# Fixtures are imported by name.
# ruff: noqa: F401, F811

import asyncio
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio
from msgspec import Raw

import orbit_sdk
from orbit_sdk import AsyncClient, Client
from tests.client import shop
from tests.client.client_fixtures import client, queue, relay, runtime, shop_node
from tests.client.relay import LOSE_REPLY, refusal
from tests.support import eventually, free_port

BATCH, WAIT = "/v1/tasks/batch", "/v1/tasks/wait"


@pytest.fixture
def through_relay(runtime, relay, queue):
    return lambda story, **settings: runtime.run(story, relay.url, relay.node.token, queue_id=queue, **settings)


def keys_sent(relay):
    return [task["idempotency_key"] for body in relay.bodies(BATCH) for task in body["tasks"]]


@pytest.mark.parametrize("runtime", ["asyncio", "trio"], indirect=True)
def test_submits_that_arrive_together_share_a_request(runtime, relay, through_relay):
    handles = through_relay(lambda client: runtime.gather(*(client.submit("x", n) for n in range(32))))
    assert len({handle.id for handle in handles}) == 32
    assert len(relay.requests) <= 2
    assert all(
        keys == sorted(keys) for keys in ([t["idempotency_key"] for t in b["tasks"]] for b in relay.bodies(BATCH))
    )


def test_threads_that_queue_behind_slow_requests_share_one(relay, queue):
    relay.gate.clear()
    with Client(relay.url, relay.node.token, queue_id=queue) as client, ThreadPoolExecutor(32) as threads:
        submits = [threads.submit(client.submit, "x", n) for n in range(32)]
        eventually(lambda: all(submit.running() for submit in submits))
        relay.gate.set()
        handles = [submit.result() for submit in submits]
        assert [bytes(handle.get().input) for handle in handles] == [b"%d" % n for n in range(32)]
    assert len(relay.bodies(BATCH)) < 32
    assert relay.connections <= 4


def test_merged_submits_fail_one_by_one(runtime, through_relay):
    def story(client):
        bad = [client.submit("x", queue="absent"), client.submit("x", Raw(b"{")), client.submit("x", "x" * 17_000_000)]
        return runtime.gather(client.submit("x", 1), *bad, client.submit("x", 2))

    first, *errors, last = through_relay(story)
    assert [error.code for error in errors] == ["NOT_FOUND", "INVALID_ARGUMENT", "TOO_LARGE"]
    assert first.id != last.id


def test_large_inputs_are_split_by_bytes_and_again_for_a_strict_proxy(relay, queue):
    relay.max_body = 2_000_000
    with Client(relay.url, relay.node.token, queue_id=queue) as client:
        assert len(set(client.submit_many("x", ["x" * 900_000] * 6))) == 6
    assert max(len(body) for _, body in relay.requests) < 4.3e6


def test_a_cancelled_caller_harms_no_other_and_input_is_copied(relay, client, queue):
    async def story():
        shared = await AsyncClient(relay.url, relay.node.token, queue_id=queue).__aenter__()
        relay.gate.clear()
        value = ["before"]
        leaving, staying = (asyncio.create_task(shared.submit("x", value)) for _ in range(2))
        await asyncio.sleep(0)
        value[0] = "after"
        while not relay.requests:
            await asyncio.sleep(0.005)
        leaving.cancel()
        relay.gate.set()
        async with shared:
            return (await staying).id

    assert bytes(client.get_task(asyncio.run(story())).input) == b'["before"]'


def test_a_client_outlives_the_cancelling_of_every_task(shop_node, queue):
    async def story():
        async with AsyncClient(shop_node.url, shop_node.token, queue_id=queue) as client:
            for turns in range(1, 6):
                doomed = asyncio.create_task(client.submit("x"))
                for _ in range(turns):
                    await asyncio.sleep(0)
                for task in asyncio.all_tasks() - {asyncio.current_task()}:
                    task.cancel()
                await asyncio.wait([doomed])
                assert (await client.submit("x")).id

    asyncio.run(story())


def test_results_of_submit_many_are_fetched_together(relay):
    with Client(relay.url, relay.node.token) as client:
        handles = client.submit_many(shop.echo, range(600))
        for handle in handles[-50:]:
            client.get_task(handle.id, wait=60)
        assert [handle.result(timeout=60) for handle in handles] == list(range(600))
    assert len(relay.bodies(WAIT)) < 30


def test_a_new_wait_is_not_stuck_behind_long_polls(runtime, relay, through_relay):
    async def story(client):
        idle = [await client.submit("x") for _ in range(20)]

        async def wait_in_turn(index):
            await runtime.until(lambda: index == 0 or any(idle[index - 1].id.encode() in b for _, b in relay.requests))
            return await idle[index].result(60)

        async def overtake():
            await runtime.until(lambda: any(idle[-1].id.encode() in body for _, body in relay.requests))
            try:
                return await (await client.submit(shop.echo, "quick", queue="default")).result(10)
            finally:
                await client.cancel_tasks(queue_id=client.queue_id)

        return await runtime.gather(overtake(), *map(wait_in_turn, range(20)))

    quick, *cancelled = through_relay(story)
    assert (quick, {type(error) for error in cancelled}) == ("quick", {orbit_sdk.TaskCancelled})
    assert relay.connections <= 10


def test_an_unknown_id_fails_only_its_own_wait(runtime, through_relay):
    async def story(client):
        handle = await client.submit(shop.echo, 1, queue="default")
        return await runtime.gather(client.task("0" * 32).result(60), handle.result(60))

    absent, present = through_relay(story)
    assert (type(absent), present) == (orbit_sdk.NotFound, 1)


def test_unmerged_requests_keep_within_their_connections(runtime, relay, through_relay):
    def story(client):
        return runtime.gather(*(client.submit("x", n) for n in range(12)))

    assert len({handle.id for handle in through_relay(story, merge=False, max_connections=3)}) == 12
    assert [path for path, _ in relay.requests] == ["/v1/tasks/batch"] * 12
    assert relay.connections <= 3


def test_retries_reuse_one_key_and_make_one_task(relay, through_relay, client, queue):
    relay.script += [LOSE_REPLY, refusal(503, "UNAVAILABLE"), refusal(429, "RESOURCE_EXHAUSTED")]
    handle = through_relay(lambda client: client.submit("x"))
    [task] = client.list_tasks(queue_id=queue)
    assert (task.id, keys_sent(relay)) == (handle.id, [task.idempotency_key] * 4)


def test_when_every_try_fails_the_error_carries_the_key(relay, through_relay):
    relay.script += [(502, b"Bad gateway", {})] * 3
    with pytest.raises(orbit_sdk.Unavailable, match="HTTP 502") as raised:
        through_relay(lambda client: client.submit("x"), retries=2)
    assert keys_sent(relay) == [raised.value.idempotency_key] * 3


def test_submit_many_stops_at_an_outage_and_can_be_finished_by_its_keys(relay, client, queue):
    relay.script += [None, LOSE_REPLY]
    with Client(relay.url, relay.node.token, retries=0) as brittle, pytest.raises(orbit_sdk.Unavailable) as raised:
        brittle.submit_many("x", range(2100), queue=queue)
    keys = [error.idempotency_key for error in raised.value.batch[1000:]]
    client.submit_many("x", range(1000, 2100), queue=queue, idempotency_keys=keys)
    assert (len(relay.requests), client.get_queue(queue).counts.ready) == (2, 2100)


def test_no_retry_comes_before_retry_after(relay):
    relay.script += [refusal(503, "UNAVAILABLE", retry_after=1), None, refusal(503, "UNAVAILABLE", retry_after=3600)]
    with Client(relay.url, relay.node.token) as client:
        began = time.monotonic()
        client.get_queue()
        assert time.monotonic() - began >= 1
        with pytest.raises(orbit_sdk.Unavailable) as raised:
            client.get_queue()
    assert raised.value.retry_after == 3600


def test_a_control_with_an_unknown_outcome_is_not_repeated(relay):
    relay.script += [refusal(429, "RESOURCE_EXHAUSTED"), LOSE_REPLY]
    with Client(relay.url, relay.node.token) as client, pytest.raises(orbit_sdk.Unavailable):
        client.create_token("once", ["tasks:read"])
    assert len(relay.requests) == 2


def test_a_silent_node_times_out(relay, through_relay):
    relay.gate.clear()
    with pytest.raises(orbit_sdk.RequestTimeout, match=r"within 0\.2 s"):
        through_relay(lambda client: client.submit("x"), timeout=0.2, retries=0)


def test_a_node_that_never_answered_is_reported_at_once(runtime):
    with pytest.raises(orbit_sdk.Unreachable, match=r"^Cannot connect .*\(Connection refused\).*`orbit dev`"):
        runtime.run(lambda client: client.submit("x"), f"http://127.0.0.1:{free_port()}", "token", retry_for=3600)


def test_calls_move_on_to_a_node_that_works(runtime, relay, queue):
    relay.script += [refusal(503, "UNAVAILABLE")] * 9
    urls = f"http://127.0.0.1:{free_port()}, {relay.url}, {relay.node.url}"
    assert runtime.run(lambda client: client.submit("x", queue=queue), urls, relay.node.token).id
    assert len(relay.requests) == 1


def test_a_wait_and_a_submit_ride_through_a_restart(launch):
    node = launch.dev()
    with Client(node.url, node.token) as client, Client(node.url, node.token, retries=0) as brittle:
        handle = brittle.submit("x")
        client.get_queue()
        with ThreadPoolExecutor() as threads:
            waiting = threads.submit(client.task(handle.id).result, 120)
            node.kill()
            submitting = threads.submit(client.submit, "x")
            node.start()
            assert submitting.result().id
            handle.cancel()  # Its idle connection is dead, which must not cost the only try.
            assert isinstance(waiting.exception(), orbit_sdk.TaskCancelled)


def test_closing_ends_waits_and_refuses_calls(runtime, relay, through_relay):
    async def story(client):
        handle = await client.submit("x")

        async def close():
            await runtime.until(lambda: relay.bodies(WAIT))
            await client.close()
            await client.submit("x")

        return await runtime.gather(handle.result(), close())

    assert [type(error) for error in through_relay(story)] == [orbit_sdk.ClientClosed] * 2


def test_one_async_client_serves_several_loops(shop_node):
    client = AsyncClient(shop_node.url, shop_node.token)

    async def echo(value):
        return await (await client.submit(shop.echo, value)).result(60)

    assert [asyncio.run(echo(1)), trio.run(echo, 2), asyncio.run(echo(3))] == [1, 2, 3]


def test_forked_children_share_neither_keys_nor_connections(client, queue):
    def work():
        with client:
            for handle in [client.submit("x", queue=queue) for _ in range(10)]:
                assert handle.get().id == handle.id

    client.submit("x", queue=queue)
    children = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert client.get_queue(queue).counts.ready == 31


@pytest.fixture(scope="module")
def secure_node(module_launch, tmp_path_factory, tls):
    return module_launch.serve(f"sqlite:///{tmp_path_factory.mktemp('secure')}/orbit.db", tls=tls)


def test_tls_needs_a_trusted_certificate(runtime, secure_node, monkeypatch):
    async def story(client):
        handle = await client.submit("x", "x" * 500_000)
        return len((await handle.get()).input)

    with pytest.raises(orbit_sdk.Unreachable, match="ORBIT_CA_FILE"):
        runtime.run(story, secure_node.url, secure_node.token)
    monkeypatch.setenv("ORBIT_CA_FILE", str(secure_node.ca_file))
    assert runtime.run(story, secure_node.url, secure_node.token) == 500_002
