"""Orbit behind a real nginx, under a path prefix: set up as in the guide, and as people first try it."""

import json

import pytest

from orbit_sdk import Client, NotFound, TooLarge, Unavailable
from orbit_sdk.wire.common import MAX_REQUEST_BYTES
from tests.support import Api, WorkerProcess, free_port, run
from tests.support.nginx import Nginx, start_as_in_the_guide

HANDLERS = """
from orbit_sdk import App

app = App()

@app.task
def measure(text: str) -> int:
    return len(text)
"""


@pytest.fixture(scope="module")
def node(nodes):
    return nodes[0]


@pytest.fixture(scope="module")
def plain_url(module_launch, node):
    """An nginx with its defaults, which decode paths, limit bodies to 1 MB and drop `Upgrade`."""
    http = f"""server {{
        listen ADDRESS;
        location /orbit/ {{ proxy_pass {node.url}/; }}
        location /kept/ {{ proxy_pass {node.url}; }}
        location /down/ {{ proxy_pass http://127.0.0.1:{free_port()}/; }}
    }}"""
    return f"http://127.0.0.1:{module_launch.start(Nginx(module_launch.folder('nginx'), http)).port}"


def test_the_guides_configuration_serves_clients_workers_and_commands(launch, nodes, tls, tmp_path, monkeypatch):
    owner, url = nodes[0], start_as_in_the_guide(launch, nodes, tls)
    env = {**owner.client_env, "ORBIT_URL": url, "ORBIT_CA_FILE": str(tls.ca_file)}
    monkeypatch.setenv("ORBIT_CA_FILE", str(tls.ca_file))
    (tmp_path / "handlers.py").write_text(HANDLERS)

    with Client(url, owner.token, queue_id="mail/eu") as client:
        for name in ("mail/eu", "mail//eu", "mail/explain", "50% of a?b"):
            assert client.update_queue(name, paused=False).queue_id == client.get_queue(name).queue_id == name
        launch.start(WorkerProcess(tmp_path, owner, "handlers:app", "--queue", "mail/eu", env=env))
        assert client.submit("measure", "a" * 900_000).result(30) == 900_000
    largest = b"{}".ljust(MAX_REQUEST_BYTES)
    assert Api(url, owner.token, tls.ca_file).request("PUT", "/orbit/v1/queues/default", largest).status == 200

    shown = run("orbit", "queues", "show", "mail/eu", "--json", env=env)
    assert json.loads(shown.stdout)["queue_id"] == "mail/eu", shown.stderr


def test_a_name_with_a_slash_is_found_when_the_proxy_decodes_it(plain_url, node):
    with Client(f"{plain_url}/orbit", node.token) as client:
        assert client.update_queue("mail/eu", paused=True).queue_id == "mail/eu"
        assert client.get_queue("mail/eu").paused
    node.api.put("/v1/schedules/a%2Fb", {"interval_ms": 3_600_000, "handler": "measure"})
    assert node.api.post("/v1/schedules/a/b/pause")["name"] == "a/b"
    assert "items" in node.api.get("/v1/schedules/a/b/ticks")
    assert "use GET" in node.api.request("PUT", "/v1/queues/mail/eu/explain").json["error"]["message"]


def test_a_clients_errors_name_the_proxy(plain_url, node):
    with (
        Client(f"{plain_url}/orbit", node.token) as client,
        pytest.raises(TooLarge, match=r"proxy.*client_max_body_size"),
    ):
        client.submit("measure", "a" * ((1 << 20) - 10))
    with Client(f"{plain_url}/kept", node.token) as client, pytest.raises(NotFound, match=r"'/kept'.*proxy"):
        client.get_queue("default")
    with Client(f"{plain_url}/down", node.token, retries=0) as client, pytest.raises(Unavailable, match="proxy got no"):
        client.get_queue("default")


def test_a_worker_names_the_proxy_that_drops_its_upgrade(plain_url, node, tmp_path):
    (tmp_path / "handlers.py").write_text(HANDLERS)
    env = {**node.client_env, "ORBIT_URL": f"{plain_url}/orbit"}
    refused = run("orbit", "worker", "handlers:app", env=env, cwd=tmp_path)
    assert refused.returncode
    assert "proxy" in refused.stderr
    assert "Upgrade" in refused.stderr
