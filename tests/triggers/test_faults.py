"""Schedules and subscriptions on real nodes and workers, which are killed and cut off."""

import json
import time
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from orbit_bench.rig.process import script
from orbit_sdk import Client
from tests.support import Process, Proxy, eventually, run
from tests.triggers.helpers import schedule, started

CONSUMER = """
    import os
    from orbit_sdk import App, StateEvent

    app = App()
    seen = os.open("seen", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    @app.task
    async def consume(event: StateEvent) -> None:
        os.write(seen, f"{event.sequence} {event.id}\\n".encode())
"""
PRODUCER = """
    from orbit_sdk import App

    app = App()

    @app.task
    async def produce() -> None: ...
"""


def soak(*values):
    return pytest.param(*values, marks=pytest.mark.soak)


@pytest.mark.parametrize(("count", "lead"), [(200, "6s"), soak(10_000, "40s")])
def test_schedules_due_together_start_once_when_the_owner_is_killed_in_that_second(launch, mysql_url, count, lead):
    owner = launch.dev(mysql_url, lease="3s")
    standby = launch.serve(mysql_url, lease="3s", beside=owner)
    command = [script("orbit-schedule-load"), "-schedules", count, "-lead", lead, "-url", standby.url]
    load = launch.start(Process("load", command, launch.folder("load"), owner.client_env))
    load.wait_until(lambda: "Due at" in load.log, "create its schedules")
    due = datetime.fromisoformat(load.log.split()[2])

    # Part of the way through the burst, on a machine of ordinary speed.
    time.sleep(max(0, (due - datetime.now(UTC)).total_seconds() + count / 50_000))
    owner.kill()

    assert load.wait(120) == 0
    report = json.loads(load.log.splitlines()[-1])
    print(report)
    assert (report["started"], report["duplicates"]) == (count, 0)
    assert standby.api.get("/v1/schedules")["items"] == []


def test_an_owner_that_loses_mysql_and_returns_repeats_no_tick(launch, mysql_url):
    with Proxy.to(mysql_url) as proxy:
        owner = launch.dev(proxy.route(mysql_url), lease="2s")
        standby = launch.serve(mysql_url, lease="2s", beside=owner)
        schedule(owner.api, interval_ms=100, overlap="ALLOW", missed="ALL", missed_limit=1000)
        eventually(lambda: started(owner.api))

        proxy.silence()
        eventually(lambda: "serving namespace" in standby.log)
        proxy.restore()
        taken_over = len(eventually(lambda: started(standby.api)))
        eventually(lambda: len(started(owner.api)) > taken_over + 10)

        times = [datetime.fromisoformat(time) for time in started(standby.api)]
    assert {(later - earlier).total_seconds() for earlier, later in pairwise(times)} == {0.1}
    assert owner.log.count("serving namespace") == 1


@pytest.mark.parametrize("outage", [1, soak(30)])
def test_firing_resumes_after_a_database_outage_with_each_tick_started_or_skipped(launch, mysql_url, outage):
    with Proxy.to(mysql_url) as proxy:
        node = launch.dev(proxy.route(mysql_url), lease="2s")
        schedule(node.api, interval_ms=100, overlap="ALLOW")
        eventually(lambda: started(node.api))

        proxy.cut(refuse=True)
        eventually(lambda: not node.is_ready())
        time.sleep(outage)
        proxy.restore()
        restored = datetime.now(UTC)
        eventually(lambda: datetime.fromisoformat(started(node.api)[-1]) > restored)

        node.api.post("/v1/schedules/job/pause")
        history, made = list(node.api.items("/v1/schedules/job/ticks"))[::-1], started(node.api)
    steps = [
        datetime.fromisoformat(later["scheduled_at"]) - datetime.fromisoformat(earlier["through"])
        for earlier, later in pairwise(history)
    ]
    assert {step.total_seconds() for step in steps} == {0.1}
    assert made == [tick["scheduled_at"] for tick in history if tick["state"] == "STARTED"]


@pytest.mark.parametrize(("kills", "each"), [(2, 500), soak(10, 5000)])
def test_a_consumer_that_is_killed_under_load_misses_no_event(launch, kills, each):
    node = launch.dev(lease="2s")
    launch.worker(node, PRODUCER, "--capacity", 200)
    consumer = launch.worker(node, CONSUMER, "--capacity", 50)
    log = consumer.folder / "seen"
    log.touch()
    produced = []
    with Client(node.url, node.token) as client:
        client.put_subscription("feed", "consume", states=["SUCCEEDED"], max_backlog=kills * each)

        for _ in range(kills):
            size = log.stat().st_size
            produced += client.submit_many("produce", [None] * each)
            eventually(lambda size=size: log.stat().st_size > size)
            consumer.restart()

        eventually(lambda: (view := client.get_subscription("feed")).matched == len(produced) and not view.backlog, 120)
        assert (client.get_subscription("feed").dropped, client.get_subscription("feed").failed) == (0, 0)
    seen = dict(line.split() for line in log.read_text().splitlines())
    assert sorted(map(int, seen)) == list(range(1, len(produced) + 1))
    assert set(seen.values()) == {handle.id for handle in produced}


def test_the_load_tool_shows_a_stalled_consumer_held_at_its_limit():
    report = json.loads(run("orbit-subscription-load", "-tasks", 200, "-rounds", 1, "-max-backlog", 50).stdout)

    assert (report["backlog"], report["dropped_by_each_subscription"]) == (50, 1150)


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_memory_stays_flat_while_a_consumer_is_stalled(mysql_server):
    report = json.loads(run("orbit-subscription-load", "-mysql", mysql_server, timeout=800).stdout)

    print(report)
    first, *_, last = report["resident_mib_while_stalled"]
    assert last < 1.15 * first
