"""Streams through real workers, nodes and nginx, to the clients, the commands and readers of server-sent events."""

import asyncio
import json
import re
import shutil
import socket
import ssl
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from orbit_bench.rig.mysql import scratch_database
from orbit_sdk import AsyncClient, Client
from orbit_sdk.wire.streams import MAX_STREAM_CHUNKS
from tests.support import Process, run
from tests.support.nginx import Nginx
from tests.support.processes import Launcher

GUIDE = Path(__file__).parents[2] / "docs/how-to/streams.md"
HANDLERS = """
import time
from pathlib import Path

from orbit_sdk import App, Run, current_task

app = App()

def count(to: int, gate: str | None = None) -> None:
    for number in range(1, to + 1):
        while gate and number == 3 and not Path(gate).exists():
            time.sleep(0.01)
        current_task().emit(number)

plain = app.task(count, name="count")
apart = app.task(count, name="count_apart", isolated=True)

@app.workflow
async def greet(run: Run) -> None:
    run.emit("Hello, ")
    await run.step(plain, 1)
    run.emit("world\\x1b")
"""


def events(url, token, **headers):
    """Yields each event's fields."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=30)
    connection.request("GET", parts.path, headers={"Authorization": f"Bearer {token}", **headers})
    with connection.getresponse() as response:
        assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream")
        fields = {}
        for line in response:
            name, _, value = line.decode().rstrip("\n").partition(": ")
            if value:
                fields[name] = json.loads(value) if name == "data" else value
            elif fields:
                yield fields
                fields = {}
    connection.close()


@pytest.fixture(scope="module")
def cluster(mysql_server, tmp_path_factory):
    with scratch_database(mysql_server) as url, Launcher(tmp_path_factory) as launch:
        owner = launch.serve(url)
        launch.serve(url, beside=owner)
        launch.worker(owner, HANDLERS)
        owner.wait_until(lambda: owner.api.get("/v1/workers")["items"], "see its worker")
        yield launch


@pytest.mark.parametrize("way", ["owner", "forwarded", "nginx"])
def test_events_come_as_they_are_emitted_and_resume_from_the_last_id(cluster, tmp_path, way):
    url, token = cluster.nodes[way != "owner"].url, cluster.node.token
    if way == "nginx":
        http = f"server {{ listen ADDRESS; location /orbit/ {{ proxy_pass {url}/; }} }}"
        url = f"http://127.0.0.1:{cluster.start(Nginx(cluster.folder('nginx'), http)).port}/orbit"
    task = cluster.client.submit("count", arguments={"to": 4, "gate": str(tmp_path / "gate")})
    url += f"/v1/tasks/{task.id}/stream"

    first = events(url, token)
    assert [next(first)["id"], next(first)["data"]["value"]] == ["1", 2]
    first.close()
    second = events(url, token, **{"Last-Event-ID": "1"})
    assert next(second)["id"] == "2"
    (tmp_path / "gate").touch()
    *chunks, end = second
    assert [each["data"]["value"] for each in chunks] == [3, 4]
    assert end == {"event": "end", "data": {"state": "SUCCEEDED"}}


def test_a_stream_over_tls_ends_cleanly(launch, mysql_server):
    tls = launch.new_tls()
    node = launch.serve(launch.enter_context(scratch_database(mysql_server)), tls=tls)
    task = launch.client.submit("count")
    task.cancel()
    context = ssl.create_default_context(cafile=tls.ca_file)
    plain = socket.create_connection(("127.0.0.1", node.port), timeout=30)
    with context.wrap_socket(plain, server_hostname="127.0.0.1", suppress_ragged_eofs=False) as secure:
        secure.sendall(
            f"GET /v1/tasks/{task.id}/stream HTTP/1.0\r\nAuthorization: Bearer {node.token}\r\n\r\n".encode()
        )
        assert b"".join(iter(secure.recv, b"")).endswith(b'{"state":"CANCELLED"}\n\n')


def test_a_last_event_id_that_is_no_offset_is_refused(cluster):
    path = f"/v1/tasks/{cluster.client.submit('unserved').id}/stream"
    with closing(HTTPConnection("127.0.0.1", cluster.nodes[1].port, timeout=30)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {cluster.node.token}", "Last-Event-ID": "x"})
        assert json.load(connection.getresponse())["error"]["code"] == "INVALID_ARGUMENT"


def test_revoking_a_token_ends_its_stream(launch):
    node = launch.dev()
    token = launch.client.create_token("reader", ["tasks:read"])
    task = launch.client.submit("count", arguments={"to": 3000, "gate": "gate"})
    worker = launch.worker(node, HANDLERS)
    reader = events(f"{node.url}/v1/tasks/{task.id}/stream", token.token)
    next(reader)
    launch.client.revoke_token(token.id)
    (worker.folder / "gate").touch()
    *_, last = reader
    assert (last["event"], last["data"]["error"]["code"]) == ("error", "UNAUTHENTICATED")


def test_an_isolated_handler_emits_to_more_async_readers_than_the_client_has_connections(cluster, tmp_path):
    async def read(handle):
        return [chunk.value async for chunk in handle.stream()]

    async def main():
        async with AsyncClient(cluster.node.url, cluster.node.token, queue_id="default", max_connections=1) as client:
            task = await client.submit("count_apart", arguments={"to": 500, "gate": str(tmp_path / "gate")})
            readers = asyncio.gather(read(task), read(task))
            await anext(task.stream(after=1))
            assert (await task.get()).state == "RUNNING"
            (tmp_path / "gate").touch()
            return await readers

    assert asyncio.run(main()) == [list(range(1, 501))] * 2


def test_a_handler_that_emits_without_pause_reaches_the_limit_and_succeeds(cluster):
    task = cluster.client.submit("count", arguments={"to": MAX_STREAM_CHUNKS + 1000})
    task.result(50)
    last = [(chunk.value, chunk.truncated) for chunk in task.stream(after=MAX_STREAM_CHUNKS - 1)]
    assert last == [(MAX_STREAM_CHUNKS, False), (None, True)]


def test_the_commands_follow_a_stream(cluster):
    def orbit(*arguments):
        finished = run("orbit", *arguments, env=cluster.node.client_env)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    workflow = cluster.client.start("greet")
    assert orbit("workflows", "stream", workflow.id) == '1  "Hello, "\n2  count  attempt 1  1\n3  "world\\u001b"\n'
    assert orbit("workflows", "stream", workflow.id, "--text") == "Hello, world\\x1b"
    task = cluster.client.submit("count", arguments={"to": 3})
    lines = orbit("tasks", "stream", task.id, "--json", "--after", "1").splitlines()
    assert [json.loads(line)["value"] for line in lines] == [2, 3]


def test_a_reader_sees_each_chunk_once_although_the_node_is_killed(node, launch, tmp_path):
    launch.worker(node, HANDLERS)
    with Client(node.url, node.token, queue_id="default") as client:
        chunks = client.submit("count", arguments={"to": 200, "gate": str(tmp_path / "gate")}).stream()
        seen = [next(chunks), next(chunks)]
        node.kill()
        (tmp_path / "gate").touch()
        node.restart()
        seen += chunks
    assert [(each.offset, each.value, each.generation) for each in seen] == [(n, n, 1) for n in range(1, 201)]


def test_the_guide(cluster):
    source, reader, test = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    folder = cluster.worker(cluster.node, source).folder
    (folder / "test_it.py").write_text(source + test)

    for command, printed in [(["-c", source + reader], "Orbit keeps each word"), (["-m", "pytest"], "1 passed")]:
        process = cluster.start(Process(command[0][1], [sys.executable, *command], folder, cluster.node.client_env))
        assert (process.wait(), printed in process.log) == (0, True), process.log


def test_the_chat_agents_own_tests_pass(launch):
    folder = shutil.copytree(
        GUIDE.parents[2] / "sdk/examples/apps/chat_agent", launch.folder("chat"), dirs_exist_ok=True
    )
    process = launch.start(Process("pytest", [sys.executable, "-m", "pytest"], folder))
    assert (process.wait(), "2 passed" in process.log) == (0, True), process.log


@pytest.mark.soak
@pytest.mark.parametrize("options", [[], ["-reader", "client", "-source", "workflow"]])
def test_the_load_tool_measures_every_chunk(launch, options):
    command = [sys.executable, "-m", "orbit_bench.scale.streams", "-streams", 2, "-duration", "1s", *options]
    process = launch.start(Process("load", command, launch.folder("load")))
    assert process.wait() == 0, process.log
    assert json.loads(process.log.splitlines()[-1])["delay"]["count"] == 100
