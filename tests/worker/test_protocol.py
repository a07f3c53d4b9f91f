"""The worker against a scripted node, for orders of events that a real one makes only by chance."""

import json
from contextlib import asynccontextmanager
from functools import partial

import trio
from trio_websocket import serve_websocket

from orbit_sdk import App, Worker, current_task

app = App()


@app.task
async def fill(size: int) -> str:
    return "x" * size


@app.task
def linger() -> str:
    current_task().report_progress("begun")
    current_task().wait_cancelled(60)
    return "finished anyway"


class Peer:
    def __init__(self, socket):
        self.socket = socket
        self.largest_frame = 0

    async def send(self, type, **fields):
        await self.socket.send_message(json.dumps({"type": type, **fields}))

    async def expect(self, type):
        while True:
            text = await self.socket.get_message()
            self.largest_frame = max(self.largest_frame, len(text))
            if (frame := json.loads(text))["type"] == type:
                return frame

    async def welcome(self, lease_ms=600_000):
        hello = await self.expect("hello")
        await self.send("welcome", lease_ms=lease_ms, renew_every_ms=lease_ms // 3)
        return hello

    async def grant(self, handler, *tokens, input=1):
        common = {"task_id": "0" * 32, "handler": handler, "input": input, "fencing_number": 1, "timeout_ms": 60_000}
        await self.send("grants", grants=[common | {"token": token} for token in tokens])

    async def reports(self, count):
        reports = []
        while len(reports) < count:
            reports += (await self.expect("reports"))["reports"]
        return {report["token"]: report for report in reports}


@asynccontextmanager
async def scripted_node():
    arrive, arrivals = trio.open_memory_channel(100)

    async def accept(request):
        await arrive.send(Peer(await request.accept(subprotocol="orbit.worker.v1")))
        await trio.sleep_forever()

    with trio.fail_after(60):
        async with trio.open_nursery() as nursery:
            server = await nursery.start(partial(serve_websocket, accept, "127.0.0.1", 0, None, max_message_size=2**25))
            worker = Worker(app, url=f"http://127.0.0.1:{server.port}", token="secret")
            nursery.start_soon(worker.run)
            yield worker, arrivals.receive
            nursery.cancel_scope.cancel()


async def test_a_reconnect_lists_exactly_what_is_held_and_resends_reports():
    async with scripted_node() as (worker, next_peer):
        first = await next_peer()
        before = await first.welcome()
        await first.grant("linger", "running")
        await first.grant("fill", "acknowledged", "kept")
        await first.reports(2)
        await first.send("ack", tokens=["acknowledged"])
        await first.socket.aclose()

        second = await next_peer()
        after = await second.welcome()
        assert (after["worker_id"], after["connection"]) == (before["worker_id"], 2)
        assert sorted(after["held"]) == ["kept", "running"]
        assert list(await second.reports(1)) == ["kept"]
        assert (worker.stats.reconnects, worker.stats.unacknowledged) == (1, 1)


async def test_a_handler_that_finishes_despite_a_cancel_reports_its_result():
    async with scripted_node() as (_, next_peer):
        peer = await next_peer()
        await peer.welcome()
        await peer.grant("missing", "b")
        assert (await peer.reports(1))["b"]["ending"] == "NOT_STARTED"
        await peer.grant("linger", "a")
        assert (await peer.expect("renew"))["progress"] == [{"token": "a", "value": "begun"}]
        await peer.send("cancel", tokens=["a", "a", "unknown"])
        assert (await peer.reports(1))["a"]["result"] == "finished anyway"


async def test_a_grant_whose_lease_has_run_out_is_never_started():
    async with scripted_node() as (_, next_peer):
        peer = await next_peer()
        await peer.expect("hello")
        await trio.sleep(0.3)
        await peer.send("welcome", lease_ms=200, renew_every_ms=50)
        await peer.grant("fill", "late")

        peer = await next_peer()
        held = (await peer.welcome()).get("held", [])
        assert [report["ending"] for report in (await peer.reports(len(held))).values()] in ([], ["NOT_STARTED"])


async def test_large_results_are_split_across_frames():
    async with scripted_node() as (_, next_peer):
        peer = await next_peer()
        await peer.welcome()
        await peer.grant("fill", *map(str, range(18)), input=1_000_000)
        assert len(await peer.reports(18)) == 18
        assert peer.largest_frame < 2**24


async def test_a_grant_that_crosses_the_drain_is_run():
    async with scripted_node() as (worker, next_peer):
        peer = await next_peer()
        await peer.welcome()
        await peer.send("offer", offer=4, count=1)
        assert (await peer.expect("accept"))["offer"] == 4
        worker.drain()
        await peer.expect("drain")
        await peer.grant("fill", "crossing")
        await peer.send("drained")
        assert (await peer.reports(1))["crossing"]["ending"] == "SUCCEEDED"
