"""`orbit serve --processes`: one port, several nodes, and callers that find their namespace's owner."""

import json
import os
import signal
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from http.client import HTTPSConnection

import psutil
import pytest
import trio
import trio.testing
from prometheus_client.parser import text_string_to_metric_families

from orbit.net.transport.dealing import SILENT_SECONDS, Dealer, Dealt
from orbit_bench.faults.handlers import APP
from orbit_bench.rig.mysql import scratch_database
from orbit_bench.rig.node import admin
from orbit_sdk import Client
from tests.released.fixtures import FORMAT_1
from tests.support import Api, Node, Process, WorkerProcess, eventually, free_port, run

RELEASED_CLIENT = """
from orbit_sdk import Client

with Client() as client:
    for _ in range(400):
        client.get_queue()
"""

BREAK_A_NAMESPACE = """
from orbit.actors.namespace import supervisor

sound = supervisor.AuditActor
supervisor.AuditActor = lambda context: 1 / 0 if context.name == "default" else sound(context)
"""


@pytest.fixture(scope="module")
def database(mysql_server):
    with scratch_database(mysql_server) as url:
        yield url


@pytest.fixture(scope="module")
def shared_group(module_launch, database, tls):
    """Two processes, which do not trust their own certificate and need not."""
    node = Node.serve(module_launch.folder("node"), database, "--processes", 2, lease="12s", tls=tls)
    node.tokens = []
    for name in ("default", "second"):
        node.credentials_file = node.folder / f"{name}.json"
        admin("bootstrap", "--database", database, "--namespace", name, "--admin", "--output", node.credentials_file)
        node.tokens.append(node.token)
    return module_launch.start(node)


@pytest.fixture
def group(shared_group):
    """Each process has one of the two namespaces."""
    eventually(lambda: len({owner(shared_group, token) for token in shared_group.tokens}) == 2)
    return shared_group


def owner(node, token=None):
    return Api(node.url, token or node.token, node.ca_file).get("/v1/node")["address"]


def samples(node, name):
    reply = node.api.request("GET", "/metrics")
    assert reply.status == 200
    families = text_string_to_metric_families(reply.body.decode())
    return [sample for family in families for sample in family.samples if sample.name == name]


def forwarded(*nodes, kind="request"):
    counts = [sample for node in nodes for sample in samples(node, "orbit_node_forwarded_total")]
    return sum(sample.value for sample in counts if sample.labels["kind"] == kind)


def settles(work, *nodes):
    """Repeats the work until none of it is forwarded, and then tells whether that lasts."""

    def is_direct():
        before = forwarded(*nodes)
        for _ in range(20):
            work()
        return forwarded(*nodes) == before

    return any(is_direct() for _ in range(30)) and is_direct()


def connect(node):
    context = ssl.create_default_context(cafile=node.ca_file)
    return closing(HTTPSConnection("127.0.0.1", node.port, context=context, timeout=30))


def get(connection, token):
    connection.request("GET", "/v1/queues/default", headers={"Authorization": f"Bearer {token}"})
    reply = connection.getresponse()
    assert (reply.status, json.loads(reply.read())["queue_id"]) == (200, "default")
    return reply


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_port_speaks_for_every_process(group, database):
    assert {sample.labels["process"]: sample.value for sample in samples(group, "orbit_node_ready")} == {"1": 1, "2": 1}
    [workers] = samples(group, "orbit_workers")
    assert owner(group).endswith(f":{group.port + int(workers.labels['process'])}")
    assert Api(group.url, "wrong", group.ca_file).request("GET", "/metrics").status == 401
    assert b"process=" not in Api(owner(group), group.token, group.ca_file).request("GET", "/metrics").body
    status = run("orbit-admin", "status", "--database", database).stdout
    for number, address in enumerate(sorted(group.supervised), 1):
        assert f"owner {address}" in status
        assert f"ready at {group.url}, and for other nodes at {address} process={number}" in group.log


def test_any_http_client_settles_on_the_owner(group):
    with connect(group) as first, connect(group) as second:
        assert settles(lambda: [get(*each) for each in zip((first, second), group.tokens, strict=True)], group)


def test_a_released_client_settles_on_the_owner(group, launch):
    env = group.client_env | {"PYTHONPATH": str(FORMAT_1 / "sdk.zip")}
    before = forwarded(group)

    client = launch.start(Process("client", [sys.executable, "-c", RELEASED_CLIENT], launch.folder("client"), env))

    assert client.wait() == 0
    assert forwarded(group) - before < 100


def test_a_connection_that_namespaces_share_stays_open(group):
    with connect(group) as shared:
        get(shared, group.tokens[0])
        replies = [get(shared, token) for token in reversed(group.tokens) for _ in range(20)]

    assert sum("Orbit-Forwarded" in reply.headers for reply in replies) == 20
    assert not any(reply.will_close for reply in replies)


def test_a_node_outside_the_group_forwards_to_each_process(group, database, launch, tls):
    other = launch.serve(database, "--tls-ca", tls.ca_file, lease="12s", tls=tls, beside=group)

    assert {owner(other, token) for token in group.tokens} == group.supervised.keys()
    assert other.stop() == 0


def test_a_killed_process_is_replaced_and_its_callers_find_the_owner_again(group, launch, point_at):
    point_at(group)
    launch.start(WorkerProcess(launch.folder("worker"), group, APP))
    address = owner(group)
    killed = group.supervised[address]
    with Client() as client:

        def work():
            client.submit("discard").result(30)

        assert settles(work, group)
        assert forwarded(group, kind="worker") == 0
        os.kill(killed, signal.SIGKILL)
        work()
        assert settles(work, group.ready())
    assert forwarded(group, kind="worker") == 0
    assert group.supervised[address] != killed
    assert "was killed by signal 9: restarting it" in group.log


def test_clients_and_workers_follow_a_namespace_to_another_url(launch, mysql_url, tmp_path):
    first = launch.serve(mysql_url, lease="12s")
    admin("bootstrap", "--database", mysql_url, "--namespace", "second", "--admin", "--output", tmp_path / "second")
    second = Node.serve(launch.folder("node"), mysql_url, lease="12s", beside=tmp_path / "second")
    urls, tokens = f"{first.url},{second.url}", [first.token, second.token]
    first.credentials_file = second.credentials_file  # This one may read metrics.
    clients = [launch.enter_context(Client(urls, token)) for token in tokens]
    for token in tokens:
        launch.start(WorkerProcess(launch.folder("worker"), first, APP, env={"ORBIT_URL": urls, "ORBIT_TOKEN": token}))

    def work():
        for client in clients:
            client.submit("discard").result(30)

    work()
    launch.start(second)
    eventually(lambda: "serving namespace" in second.log)

    assert settles(work, first, second)
    assert forwarded(first, second, kind="worker") == 0


def test_a_worker_goes_on_to_the_owners_url_or_else_is_forwarded(launch, mysql_url):
    first = launch.dev(mysql_url)
    second = launch.serve(mysql_url, beside=first)

    launch.start_worker(APP, 1, url=f"{second.url},{first.url}")
    assert forwarded(second, kind="worker") == 0
    launch.start_worker(APP, 1, url=f"{second.url},http://127.0.0.1:{free_port()}")
    assert forwarded(second, kind="worker") == 1


def test_no_process_outlives_its_supervisor(launch, mysql_url):
    node = launch.serve(mysql_url, "--processes", 2)
    pids, frozen = node.supervised.values(), node.supervised[max(node.supervised)]
    os.kill(frozen, signal.SIGSTOP)
    with ThreadPoolExecutor(2) as pool:
        # The frozen process may be given one of the two.
        probes = [pool.submit(node.api.request, "GET", "/readyz") for _ in range(2)]
        refused = next(as_completed(probes)).result()
        os.kill(frozen, signal.SIGCONT)
    assert refused.status == 503
    assert refused.json["error"]["message"].startswith("process 2 does not answer")

    node.child.kill()
    assert eventually(lambda: all(map(has_ended, pids)))

    pids = node.start().supervised.values()
    node.child.send_signal(signal.SIGINT)
    assert node.wait() == 0
    assert all(map(has_ended, pids))
    assert "owner none" in run("orbit-admin", "status", "--database", mysql_url).stdout


def test_a_parked_namespace_leaves_the_port_ready_while_another_process_serves(launch, mysql_url, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(BREAK_A_NAMESPACE)
    node = Node.serve(launch.folder("node"), mysql_url, "--processes", 2, lease="12s")
    node.env["PYTHONPATH"] = str(tmp_path)
    launch.callback(node.launch().kill)

    def readiness():
        return node.api.request("GET", "/readyz")

    eventually(lambda: node.log.count("ready at") and b"has a parked namespace" in readiness().body)
    assert readiness().status == 503

    admin("bootstrap", "--database", mysql_url, "--namespace", "second", "--output", tmp_path / "second")
    assert eventually(lambda: readiness().json == {"status": "degraded"})


def test_a_port_that_a_process_needs_is_named_if_taken(group, database, launch):
    node = Node.serve(launch.folder("node"), database, "--processes", 2, beside=group)
    with socket.create_server(("127.0.0.1", node.port + 2)):
        assert node.launch().wait() == 1

    assert f"cannot listen on 127.0.0.1:{node.port + 2}" in node.log
    assert "process 2 needs it" in node.log


def test_a_process_counts_as_silent_only_once_it_stops_showing_life():
    async def seconds_until_silent():
        ours, theirs = trio.socket.socketpair()
        with ours, theirs:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(live_for, Dealt(theirs), 100)
                began = trio.current_time()
                await Dealer().listen_to(ours)
                return trio.current_time() - began

    async def live_for(process, seconds):
        with trio.move_on_after(seconds):
            await process.show_life()

    seconds = trio.run(seconds_until_silent, clock=trio.testing.MockClock(autojump_threshold=0))

    assert seconds == pytest.approx(100 + SILENT_SECONDS, abs=2)


@pytest.mark.soak
def test_a_frozen_process_does_not_hold_up_the_stop(launch, mysql_url):
    node = launch.serve(mysql_url, "--processes", 2)
    frozen, _ = pids = node.supervised.values()
    os.kill(frozen, signal.SIGSTOP)

    assert node.stop() == 1
    assert "was killed by signal 9, so it may not have handed over" in node.log
    assert all(map(has_ended, pids))


@pytest.mark.soak
def test_the_supervisor_gives_up_on_a_process_that_keeps_dying(launch, mysql_url):
    node = launch.serve(mysql_url, "--processes", 2)
    address, killed = next(iter(node.supervised)), set()
    for _ in range(11):
        eventually(lambda: node.supervised[address] not in killed)
        killed.add(node.supervised[address])
        os.kill(node.supervised[address], signal.SIGKILL)

    assert node.wait() == 1
    assert "after 10 restarts in a minute" in node.log
    assert all(map(has_ended, node.supervised.values()))
