"""What holds for a request to a namespace's owner also holds through another node."""

import json
import socket
from contextlib import ExitStack

import pytest

from orbit.actors.reads.waiters import MOST_WATCHED
from orbit_sdk import Client, WaitTimeout
from tests.support import eventually


@pytest.fixture
def other(nodes):
    return nodes[1]


def send(node, line, body=b"", *headers):
    connection = socket.create_connection(("127.0.0.1", node.port), 30)
    head = [f"{line} HTTP/1.1", f"Authorization: Bearer {node.token}", f"Content-Length: {len(body)}", *headers]
    connection.sendall("\r\n".join([*head, "", ""]).encode() + body)
    return connection


def test_head_an_absolute_target_and_an_offer_of_http_2(other):
    with send(other, f"HEAD {other.url}/v1/queues/default", b"", "Connection: close") as connection:
        reply = connection.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 200")
    assert reply.endswith(b"\r\n\r\n")
    offer = {"Connection": "Upgrade", "Upgrade": "h2c"}
    assert other.api.request("POST", "/v1/tasks", {"handler": "work"}, offer).status == 201


def fill_with_waits(node, stack):
    """Gives a function that tells whether there is room for another wait."""
    ids = [item["id"] for item in node.api.post("/v1/tasks/batch", {"tasks": [{"handler": "work"}] * 1000})["items"]]

    def has_room():
        return node.api.request("POST", "/v1/tasks/wait", {"ids": ids, "wait_ms": 1}).status == 200

    for _ in range(MOST_WATCHED // 1000 + 10):
        stack.enter_context(send(node, "POST /v1/tasks/wait", json.dumps({"ids": ids, "wait_ms": 60_000}).encode()))
    eventually(lambda: not has_room(), 30)
    return has_room


def test_waits_are_bounded_and_end_on_the_owner_when_their_clients_leave(other):
    with ExitStack() as stack, Client(other.url, other.token) as client:
        has_room = fill_with_waits(other, stack)
        with pytest.raises(WaitTimeout):
            client.submit("work").result(1.5)
    eventually(has_room, 20)


def test_a_forward_that_the_owner_does_not_answer_is_not_said_to_have_failed(launch, mysql_url):
    owner = launch.serve(mysql_url, lease="6s")
    entry = launch.serve(mysql_url, lease="6s", beside=owner)
    request = {"handler": "work", "idempotency_key": "once"}
    entry.api.post("/v1/tasks", {"handler": "work"})
    owner.freeze()

    unanswered = entry.api.request("POST", "/v1/tasks", request)

    assert (unanswered.status, unanswered.json["error"]["code"]) == (503, "UNAVAILABLE")
    assert unanswered.json["error"]["message"] == (
        "the namespace's owner did not answer, so the outcome may be unknown: repeat the request, with the same"
        " idempotency key if it has one"
    )
    eventually(lambda: entry.api.request("POST", "/v1/tasks", request).status == 201)
