"""A malformed or misplaced frame harms only the connection that sent it."""

import json
from contextlib import suppress
from random import Random

import pytest
import trio
from trio_websocket import ConnectionClosed, wrap_client_stream

from orbit_sdk.wire import worker as wire
from tests.fuzz.mutations import Mutator

NODE_FRAMES = {"welcome", "offer", "grants", "renewed", "ack", "noted", "appended", "cancel", "drained", "refusal"}


class Peer:
    """`frames` has all that the node has sent."""

    @classmethod
    async def open(cls, wired):
        peer, authorization = cls(), [(b"Authorization", f"Bearer {wired.token}".encode())]
        peer.stream, peer.frames, peer.closed = wired.connect(), [], False
        peer.socket = await wrap_client_stream(
            wired.nursery,
            peer.stream,
            "orbit",
            wire.WORKER_PATH,
            subprotocols=[wire.SUBPROTOCOL],
            extra_headers=authorization,
        )
        wired.nursery.start_soon(peer._read)
        return peer

    async def send(self, frame):
        with suppress(ConnectionClosed):
            await self.socket.send_message(frame if isinstance(frame, bytes) else json.dumps(frame))
        await trio.sleep(0.001)

    @property
    def grants(self):
        return [grant for frame in self.frames for grant in frame.get("grants", ())]

    async def _read(self):
        with suppress(ConnectionClosed):
            while True:
                self.frames.append(json.loads(await self.socket.get_message()))
        self.closed = True


def hello(number, handler):
    return {
        "type": "hello",
        "worker_id": f"{number:032x}",
        "connection": 1,
        "name": "fuzzed",
        "capacity": 2,
        "queues": ["default"],
        "handlers": [{"name": handler, "reconciles": True}],
    }


@pytest.fixture
async def bystander(wired):
    """A sound worker with one task in hand, which it must still be able to finish afterwards."""
    peer = await Peer.open(wired)
    await peer.send(hello(0, "sound"))
    task = await wired.call(wired.post("/v1/tasks", {"handler": "sound", "policy": {"safety": "IDEMPOTENT"}}))
    await trio.sleep(0.001)
    [grant] = peer.grants
    yield task["id"]
    report = {"task_id": task["id"], "token": grant["token"], "ending": "SUCCEEDED", "result": "unharmed"}
    await peer.send({"type": "reports", "reports": [report]})
    done = await wired.call(wired.head(f"GET /v1/tasks/{task['id']}"))
    assert (done["result"], done["attempt_count"], peer.closed) == ("unharmed", 1, False)
    assert (await wired.call(wired.head("GET /v1/quarantine")))["items"] == []


@pytest.mark.parametrize("seed", range(2))
async def test_awkward_frames_harm_no_other_worker(autojump_clock, wired, bystander, seed):
    random, seen = Random(seed), set()
    known = {"task_id": [bystander], "queues[]": ["default"], "offer": [1, 2], "name": ["work"]}
    mutator = Mutator(random, known)
    for number in range(1, 90):
        policy = {"safety": random.choice(["IDEMPOTENT", "RECONCILE_ONLY"]), "reconcile_after_ms": 1}
        await wired.call(wired.post("/v1/tasks", {"handler": "work", "policy": policy}))
        peer, greeting = await Peer.open(wired), hello(number, "work")
        known["worker_id"] = [f"{random.randint(1, number):032x}"]
        await peer.send(random.choice([greeting] * 3 + [mutator.json(greeting), mutator.sample(wire.Hello)]))
        for _ in range(10):
            if grants := peer.grants:
                known["token"] = known["held[]"] = [grant["token"] for grant in grants]
                known["task_id"] = [bystander, *(grant["task_id"] for grant in grants)]
            kind = random.choice([wire.Accept, wire.Renew, wire.Reports, wire.Reports, wire.WorkerFrame])
            frame = mutator.sample(kind)
            if not peer.closed:
                await peer.send(mutator.encoded(frame) if random.random() < 0.4 else frame)
        seen.update(frame["type"] for frame in peer.frames)
        refusals = [frame for frame in peer.frames if frame["type"] == "refusal"]
        assert refusals in ([], peer.frames[-1:])
        await wired.call(wired.head("GET /v1/workers"))
        await peer.socket.aclose()
    await wired.call(wired.head("GET /v1/tasks?limit=100"))
    assert NODE_FRAMES - {"cancel", "noted", "appended"} <= seen <= NODE_FRAMES


@pytest.mark.parametrize(
    "frames",
    [
        [{"type": "renew", "sequence": 1}],
        [hello(1, "work"), hello(1, "work")],
        [hello(1, "work"), {"type": "welcome", "lease_ms": 1, "renew_every_ms": 1}],
        [hello(1, "work"), b"\xff"],
        [hello(1, "work"), b'{"type": "reports", "reports": [{"result": ' + b"[" * 100_000],
    ],
    ids=["no hello", "a second hello", "a node's frame", "not text", "too deep"],
)
async def test_a_misplaced_frame_is_refused_by_name(autojump_clock, wired, bystander, frames):
    peer = await Peer.open(wired)
    for frame in frames:
        await peer.send(frame)
    assert (peer.frames[-1]["code"], peer.closed) == ("INVALID_ARGUMENT", True)


async def test_bytes_that_are_no_websocket_frames_end_only_their_connection(autojump_clock, wired, bystander):
    random = Random(3)
    for number in range(1, 40):
        peer = await Peer.open(wired)
        if number % 2:
            await peer.send(hello(number, "work"))
        await peer.stream.send_all(random.randbytes(random.choice([1, 2, 20, 2000])))
        await peer.stream.send_eof()
    await trio.sleep(2)
    assert wired.open == 1


async def test_a_worker_that_never_says_hello_is_dropped(autojump_clock, wired, bystander):
    peer = await Peer.open(wired)
    await trio.sleep(11)
    assert peer.closed
