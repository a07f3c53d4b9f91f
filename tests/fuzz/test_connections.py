"""Clients that are slow, idle, malformed, oversized or eager."""

import json
import re
from email.utils import parsedate_to_datetime
from random import Random

import pytest
import trio
import trio.testing

from orbit.net.transport import connection
from orbit_sdk.wire.common import MAX_REQUEST_BYTES
from orbit_sdk.wire.worker import SUBPROTOCOL, WORKER_PATH
from tests.fuzz.mutations import Mutator

TASK = {"handler": "work"}
CHUNKS = b'5;note=1\r\n{"han\r\ne\r\ndler": "work"}\r\n0\r\nTrailer: 1\r\n\r\n'
H2C = ["Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA"]
WEBSOCKET = [
    "Connection: Upgrade",
    "Upgrade: websocket",
    "Sec-WebSocket-Version: 13",
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
    f"Sec-WebSocket-Protocol: {SUBPROTOCOL}",
]


def sound_requests(wired):
    return {
        wired.head("GET /healthz"): 200,
        wired.head("GET /v1/tasks?limit=1&handler=%C3%A9"): 200,
        wired.head("GET /v1/nothing"): 404,
        wired.head("GET http://orbit:8420/v1/tasks?limit=1"): 200,
        wired.head("GET HTTPS://orbit"): 302,
        wired.head("GET /healthz", *H2C): 200,
        wired.head("GET /healthz", *WEBSOCKET): 200,
        wired.post("/v1/tasks", TASK, *H2C): 201,
        wired.post("/v1/tasks", TASK, *H2C, "Expect: 100-continue"): 201,
        wired.head("POST /v1/tasks", *H2C, "Transfer-Encoding: chunked") + CHUNKS: 201,
        wired.post("/v1/tasks", TASK): 201,
        wired.post("/v1/tasks", TASK, "Expect: 100-continue"): 201,
        wired.post("/v1/tasks", {"unknown": 1}): 400,
        wired.head("POST /v1/tasks", "Transfer-Encoding: chunked") + CHUNKS: 201,
    }


async def test_pipelined_requests_are_answered_in_order_however_they_are_split(autojump_clock, wired):
    mutator, sound = Mutator(Random(1), {}), sound_requests(wired)
    for _ in range(60):
        chosen = mutator.random.choices(list(sound), k=mutator.random.randint(1, 5))
        statuses = await wired.statuses(*mutator.split(b"".join(chosen)))
        assert [status for status in statuses if status != 100] == [sound[request] for request in chosen]


async def test_damaged_requests_get_well_formed_answers_and_leave_nothing_behind(autojump_clock, wired):
    mutator, seen = Mutator(Random(2), {}), set()
    sound = [*sound_requests(wired), wired.head(f"GET {WORKER_PATH}", *WEBSOCKET)]
    for _ in range(700):
        data = b"".join(mutator.random.choices(sound, k=mutator.random.randint(1, 2)))
        for _ in range(mutator.random.randint(1, 3)):
            data = mutator.bytes(data)
        seen.update(await wired.statuses(*mutator.split(data)))
    assert {101, 200, 201, 400, 401, 404} <= seen
    assert max(seen) < 500
    await trio.sleep(connection.LINGER_SECONDS + 1)  # After a refusal, the node reads on for a moment.
    assert (wired.open, wired.intake.used) == (0, 0)


@pytest.mark.parametrize(
    "headers",
    [
        ["Content-Length: 2", "Content-Length: 19"],
        ["Content-Length: 19", "Transfer-Encoding: chunked"],
        ["Content-Length: -1"],
        ["Content-Length: +19"],
        ["Content-Length : 19"],
        ["Transfer-Encoding: chunked, gzip"],
    ],
    ids=" and ".join,
)
@pytest.mark.parametrize("offer", [[], H2C], ids=["plain", "h2c"])
async def test_an_ambiguous_length_ends_the_connection(autojump_clock, wired, headers, offer):
    request = wired.head("POST /v1/tasks", *offer, *headers) + json.dumps(TASK).encode()
    assert await wired.statuses(request + wired.head("GET /healthz")) == [400]


@pytest.mark.parametrize("framing", ["Content-Length: 16", "Transfer-Encoding: chunked"])
async def test_an_upgrade_header_cannot_make_a_request_lose_its_body(autojump_clock, wired, framing):
    head = wired.head("PUT /v1/queues/new", framing, "Connection: Upgrade", "Upgrade: h2c")
    body = b'{"paused": true}' if "Length" in framing else b'10\r\n{"paused": true}\r\n0\r\n\r\n'
    [(status, _), (_, queue)], _ = await wired.exchange(head + body + wired.head("GET /v1/queues/new"))
    assert status < 300
    assert json.loads(queue)["paused"]


async def test_head_gives_the_headers_of_get_and_every_reply_has_a_date(autojump_clock, wired):
    async def ask(line):
        stream = wired.connect()
        await stream.send_all(wired.head(line, "Connection: close"))
        head, _, body = b"".join([data async for data in stream]).partition(b"\r\n\r\n")
        assert parsedate_to_datetime(re.search(rb"\r\nDate: (.+ GMT)\r\n", head)[1].decode())
        return re.sub(rb"(Date|X-Request-Id): .*", b"", head), body

    for path in ("/healthz", "/readyz", "/console", "/v1/queues/default", "/v1/nothing"):
        head, body = await ask(f"GET {path}")
        assert body
        assert await ask(f"HEAD {path}") == (head, b"")


async def test_a_request_to_tunnel_is_refused(autojump_clock, wired):
    assert await wired.statuses(wired.head("CONNECT orbit:80", *H2C)) == [404]


@pytest.mark.parametrize("missing", range(len(WEBSOCKET)))
async def test_an_incomplete_websocket_handshake_gets_an_ordinary_error(autojump_clock, wired, missing):
    headers = WEBSOCKET[:missing] + WEBSOCKET[missing + 1 :]
    assert await wired.statuses(wired.head(f"GET {WORKER_PATH}", *headers)) == [400]


async def test_a_silent_or_idle_client_is_dropped(autojump_clock, wired):
    assert await wired.exchange(hang_up=False) == ([], pytest.approx(connection.HEAD_SECONDS))
    replies, seconds = await wired.exchange(wired.head("GET /healthz"), hang_up=False)
    assert (len(replies), seconds) == (1, pytest.approx(connection.IDLE_SECONDS))


async def test_dripping_bytes_does_not_keep_a_connection(autojump_clock, wired):
    head = wired.head("POST /v1/tasks", "Content-Length: 1000")
    drips = [bytes([byte]) for byte in head]
    assert await wired.exchange(*drips, pause=1) == ([], pytest.approx(connection.HEAD_SECONDS))
    assert await wired.exchange(head, *[b" "] * 999, pause=1) == ([], pytest.approx(connection.BODY_SECONDS))
    assert await wired.exchange(*[b"\r\n"] * 999, pause=1) == ([], pytest.approx(connection.HEAD_SECONDS))


async def test_a_client_that_does_not_read_is_dropped(autojump_clock, wired):
    stream = wired.connect(trio.testing.lockstep_stream_pair)
    await stream.send_all(wired.head("GET /healthz"))
    await trio.sleep(connection.SEND_SECONDS + 1)
    assert wired.open == 0


async def test_a_client_that_expects_to_continue_is_told_at_once_whether_it_may(autojump_clock, wired):
    request = wired.post("/v1/tasks", TASK, "Expect: 100-continue")
    replies, _ = await wired.exchange(request[:-19], request[-19:], pause=1)
    assert [status for status, _ in replies] == [100, 201]
    too_long = wired.head("POST /v1/tasks", f"Content-Length: {MAX_REQUEST_BYTES + 1}", "Expect: 100-continue")
    assert await wired.statuses(too_long) == [413]


async def test_every_part_of_a_request_has_a_size_limit(autojump_clock, wired):
    chunked, filler = wired.head("POST /v1/tasks", "Transfer-Encoding: chunked"), [b"a" * 10_000] * 100
    megabyte = b"100000\r\n" + b" " * (1 << 20) + b"\r\n"
    oversized = {
        "URL": [b"GET /", *filler],
        "header": [b"GET / HTTP/1.1\r\nName: ", *filler],
        "headers": [b"GET / HTTP/1.1\r\n", *[b"a:\r\n" * 1000] * 20],
        "chunks": [chunked, *[megabyte] * 17],
        "chunk extension": [chunked, b"1;", *filler],
        "trailer": [chunked, b"0\r\nName: ", *filler],
    }
    for part, pieces in oversized.items():
        replies, _ = await wired.exchange(*pieces, pause=0.001)
        assert [status for status, _ in replies] == [413], part
    assert wired.intake.used == 0


async def test_large_requests_share_one_budget_that_small_ones_do_not_need(autojump_clock, wired, monkeypatch):
    monkeypatch.setattr(connection.Intake, "LIMIT", 1 << 20)
    unfinished = wired.head("POST /v1/tasks", f"Content-Length: {2 << 20}") + b" " * 900_000
    holder = wired.connect()
    await holder.send_all(unfinished)
    await trio.sleep(1)
    assert await wired.statuses(unfinished) == [429]
    assert await wired.statuses(wired.post("/v1/tasks", TASK)) == [201]
    await trio.sleep(connection.HEAD_SECONDS)
    assert wired.intake.used == 0


async def test_many_small_requests_are_bounded_too_and_tiny_ones_pass(autojump_clock, wired, monkeypatch):
    monkeypatch.setattr(connection.Intake, "LIMIT", 400_000)
    for _ in range(10):
        await wired.connect().send_all(wired.head("POST /v1/tasks", "Content-Length: 60000") + b" " * 49_000)
    await trio.sleep(1)

    assert await wired.statuses(wired.post("/v1/tasks", TASK | {"input": "x" * 20_000})) == [429]
    assert await wired.statuses(wired.post("/v1/tasks", TASK)) == [201]
