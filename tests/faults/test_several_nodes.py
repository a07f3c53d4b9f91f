"""Namespaces spread over nodes, any node serves any caller, and clients leave a silent one."""

import asyncio
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import trio

from orbit_bench.rig.node import admin
from orbit_sdk import AsyncClient, Client, TaskCancelled
from tests.support import Api, Node, Proxy, eventually

HANDLERS = """
    from orbit_sdk import App

    app = App()

    @app.task
    def double(number: int) -> int:
        return 2 * number
"""


def test_namespaces_spread_under_load_and_any_node_serves_any_caller(launch, mysql_url, tmp_path):
    first = launch.serve(mysql_url, lease="10s")

    def bootstrap(name):
        admin("bootstrap", "--database", mysql_url, "--namespace", name, "--admin", "--output", tmp_path / name)
        return json.loads((tmp_path / name).read_text())["token"]

    def holders():
        return {token: Api(first.url, token).get("/v1/node")["address"] for token in tokens}

    def keep_submitting(token):
        with Client(first.url, token) as client:
            return [client.submit("double", 1).id for _ in iter(lambda: spread.wait(0.03), True)]

    spread = threading.Event()
    with ThreadPoolExecutor(3) as pool:
        tokens = list(pool.map(bootstrap, "abc"))
        assert set(holders().values()) == {first.url}
        submitted = pool.map(keep_submitting, tokens)
        try:
            second = launch.serve(mysql_url, lease="10s", beside=first)
            # The idle namespace is the first to move.
            eventually(lambda: Counter(holders().values()) == {first.url: 2, second.url: 1})
        finally:
            spread.set()
    for token, ids in zip(tokens, submitted, strict=True):
        assert sorted(task["id"] for task in Api(second.url, token).items("/v1/tasks")) == sorted(ids)

    moved = next(token for token, address in holders().items() if address == second.url)
    launch.worker(first, HANDLERS, env={"ORBIT_TOKEN": moved})
    with Client(first.url, moved) as client:
        assert client.submit("double", 21).result(60) == 42
        second_hop = Api(first.url, moved).request("GET", "/v1/tasks", headers={"Orbit-Forwarded": "1"})
        assert (second_hop.status, second_hop.headers["Orbit-Moved"]) == (503, "misdirected")
        assert second.stop() == 0
        assert client.submit("double", 4).result(60) == 8
    assert set(eventually(holders).values()) == {first.url}


def test_a_request_and_a_worker_are_forwarded_over_tls(cluster):
    other = cluster.other(cluster.owner())

    assert other.node.api.get("/v1/node")["address"] == cluster.owner().node.url
    cluster.owner().worker_link.cut(refuse=True)
    with Client(other.node.url, cluster.node.token) as client:
        assert [client.submit("discard", queue=pair.queue).result(60) for pair in cluster.pairs] == [None, None]
    cluster.other(other).worker_link.restore()


def test_a_node_that_does_not_trust_the_owner_says_so(cluster, launch):
    untrusting = launch.serve(cluster.database, lease="10s", beside=cluster.nodes[0])

    assert untrusting.api.request("GET", "/v1/tasks").status == 503
    assert "Check --tls-ca" in untrusting.log
    assert untrusting.stop() == 0


def test_nodes_that_share_an_address_say_so(launch, mysql_url):
    options = (mysql_url, "--advertise", "http://127.0.0.1:1")
    first = launch.serve(*options, lease="1s")
    launch.callback(Node.serve(launch.folder("twin"), *options, lease="1s", beside=first).launch().kill)

    assert eventually(lambda: "give each its own --advertise" in first.log)


def test_waits_leave_a_silent_node_long_before_their_time_out(launch):
    node = launch.dev()
    task_id = node.api.post("/v1/tasks", {"handler": "nobody's"})["id"]
    connected = threading.Barrier(4)

    def wait():
        with Client(urls, node.token, timeout=600) as client:
            client.get_queue()
            connected.wait()
            connected.wait()
            return client.outcomes([client.task(task_id)], 60)

    async def wait_async():
        async with AsyncClient(urls, node.token, timeout=600) as client:
            await client.get_queue()
            connected.wait()
            connected.wait()
            return await client.outcomes([client.task(task_id)], 60)

    with Proxy(node.port) as proxy, ThreadPoolExecutor(3) as pool:
        urls = f"{proxy.route(node.url)},{node.url}"
        waits = [pool.submit(wait), pool.submit(trio.run, wait_async), pool.submit(asyncio.run, wait_async())]
        connected.wait(60)
        proxy.silence()
        node.api.post(f"/v1/tasks/{task_id}/cancel")
        connected.wait(60)

        assert [type(each.result()[0]) for each in waits] == [TaskCancelled] * 3
