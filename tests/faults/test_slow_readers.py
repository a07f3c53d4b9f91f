import socket
from contextlib import ExitStack

from tests.support import eventually

READERS = 20


def test_unread_replies_are_bounded_and_hold_up_no_small_one(launch):
    node = launch.dev()
    api = node.api
    api.post("/v1/tasks/batch", {"tasks": [{"handler": "large", "input": "x" * 1_000_000}] * 9})
    request = f"GET /v1/tasks HTTP/1.1\r\nHost: orbit\r\nAuthorization: Bearer {node.token}\r\n\r\n".encode()

    with ExitStack() as readers:
        statuses = []
        for _ in range(READERS):
            reader = readers.enter_context(socket.socket())
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            reader.connect(("127.0.0.1", node.port))
            reader.sendall(request)
            statuses.append(reader.recv(12).split()[1])

        assert (statuses[0], statuses[-1]) == (b"200", b"429")
        assert api.post("/v1/tasks", {"handler": "small"})["state"] == "QUEUED"
    assert eventually(lambda: api.get("/v1/tasks"))["items"]
