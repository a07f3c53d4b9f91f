"""Clients that leave during a wait or a request, and more waits than a namespace allows."""

import gc
import json
import tracemalloc
from contextlib import contextmanager

import trio

from orbit.actors.reads import waiters
from orbit.actors.runtime.promise import resolved, spawn
from orbit.net.http import Request
from tests.fuzz.wired import responses

MINUTE = 60_000


async def submit(wired, count):
    made = await wired.call(wired.post("/v1/tasks/batch", {"tasks": [{"handler": "work"}] * count}))
    return [item["id"] for item in made["items"]]


async def begin(wired, request):
    stream = wired.connect()
    await stream.send_all(request)
    await trio.sleep(0.1)
    return stream


def wait_for(wired, ids, wait_ms=MINUTE):
    return wired.post("/v1/tasks/wait", {"ids": ids, "wait_ms": wait_ms})


async def reply_on(stream):
    [(status, body)] = responses(bytes(await stream.receive_some()))
    return status, json.loads(body)


@contextmanager
def memory_without_collections():
    gc.disable()
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()


async def test_a_wait_ends_when_its_client_leaves_and_the_others_go_on(autojump_clock, wired):
    shared, alone = await submit(wired, 2)
    requests = [wait_for(wired, [shared, alone]), wired.head(f"GET /v1/tasks/{alone}?wait_ms={MINUTE}")]
    leaving, staying = [await begin(wired, each) for each in requests], await begin(wired, wait_for(wired, [shared]))
    for stream in leaving:
        await stream.aclose()
    await trio.sleep(0.1)
    assert (wired.open, set(wired.context.watched)) == (1, {shared})

    await wired.call(wired.post(f"/v1/tasks/{shared}/cancel", {}))
    assert [item["state"] for item in (await reply_on(staying))[1]["items"]] == ["CANCELLED"]
    assert not wired.context.watched


def test_a_client_that_leaves_while_its_task_is_being_read_never_waits(fast_engine):
    task = fast_engine.post("/v1/tasks", {"handler": "work"})
    fast_engine.advance(minutes=1)  # The task reaches its table.
    target = f"/v1/tasks/{task['id']}?wait_ms={MINUTE}".encode()
    request = Request("GET", target, fast_engine.headers(), abandoned=resolved(None))
    handled = spawn(fast_engine.scheduler, fast_engine.node.api.handle(request, "0" * 32))
    fast_engine.advance(seconds=1)
    assert handled.done


async def test_a_request_that_is_sent_during_a_wait_is_answered_after_it(autojump_clock, wired):
    wait, health = wait_for(wired, await submit(wired, 1), 5000), wired.head("GET /healthz")
    replies, _ = await wired.exchange(wait, health[:9], health[9:], pause=1, hang_up=False)
    assert [json.loads(body) for _, body in replies] == [{"items": []}, {"status": "ok"}]


async def test_waits_past_the_limit_are_refused_until_one_ends(autojump_clock, wired, monkeypatch):
    monkeypatch.setattr(waiters, "MOST_WATCHED", 20)
    finished, *ids = await submit(wired, 11)
    await wired.call(wired.post(f"/v1/tasks/{finished}/cancel", {}))
    first, _ = [await begin(wired, wait_for(wired, ids)) for _ in range(2)]

    status, body = await reply_on(await begin(wired, wait_for(wired, ids[:1])))
    assert (status, "20 ids" in body["error"]["message"]) == (429, True)
    assert (await reply_on(await begin(wired, wait_for(wired, [finished, *ids]))))[0] == 200

    await first.aclose()
    await trio.sleep(0.1)
    assert await reply_on(await begin(wired, wait_for(wired, ids, 1000))) == (200, {"items": []})


async def test_a_watched_id_is_cheap_and_costs_nothing_once_its_client_has_left(autojump_clock, wired):
    requests = [wait_for(wired, await submit(wired, 1000)) for _ in range(4)]
    await trio.sleep(30)  # The tasks reach their table, so that a wait has to load them.
    with memory_without_collections() as used:
        streams = [await begin(wired, request) for request in requests]
        waiting = used()
        for stream in streams:
            await stream.aclose()
        await trio.sleep(0.1)
        left = used()
    assert waiting / 4000 < 300
    assert left < waiting / 2


async def test_half_a_body_is_freed_when_its_client_leaves(autojump_clock, wired):
    with memory_without_collections() as used:
        stream = await begin(wired, wired.head("POST /v1/tasks", "Content-Length: 8000000") + b" " * 4_000_000)
        await stream.aclose()
        await trio.sleep(0.1)
        assert used() < 1_000_000
