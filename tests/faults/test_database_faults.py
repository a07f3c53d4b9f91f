"""What MySQL does to its clients: outages, stale sessions, lost commits and locks."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from orbit_bench.rig import replication
from orbit_bench.rig.mysql import connect
from orbit_bench.rig.proxy import LONE_COMMIT
from tests.support import Proxy, eventually, query, run

soak = pytest.mark.soak


def job(ledger, number, held=False, **options):
    return {"handler": "charge", "input": {"ledger": str(ledger.path), "number": number, "held": held}, **options}


def finished(api, task):
    return api.get(f"/v1/tasks/{task['id']}", wait_ms=30_000)


@pytest.mark.parametrize(("interval_ms", "outage"), [(200, 0), pytest.param(3000, 30, marks=soak)])
def test_a_schedule_fires_again_after_an_outage_and_records_what_it_missed(cluster, interval_ms, outage):
    pids, path = [node.pid for node in cluster.nodes], f"/v1/schedules/every-{interval_ms}"

    def ticks(state):
        return [tick for tick in eventually(lambda: list(cluster.api.items(f"{path}/ticks"))) if tick["state"] == state]

    cluster.api.put(path, {"handler": "discard", "interval_ms": interval_ms, "overlap": "ALLOW"})
    eventually(lambda: ticks("STARTED"))
    cluster.mysql.stop() if outage else cluster.mysql.kill()
    eventually(lambda: not any(node.is_ready() for node in cluster.nodes))
    assert [node.api.request("POST", "/v1/tasks", {"handler": "discard"}).status for node in cluster.nodes] == [
        503,
        503,
    ]
    time.sleep(outage)
    cluster.mysql.start()
    cluster.wait_until_healthy()
    before = len(ticks("STARTED"))
    eventually(lambda: len(ticks("STARTED")) > before)
    cluster.api.post(f"{path}/pause")

    assert [node.pid for node in cluster.nodes if node.running] == pids
    assert "MISSED" in {tick["reason"] for tick in ticks("SKIPPED")}
    assert set(Counter(tick["scheduled_at"] for tick in ticks("STARTED")).values()) == {1}
    assert finished(cluster.api, {"id": ticks("STARTED")[0]["task_id"]})["state"] == "SUCCEEDED"


@pytest.mark.parametrize(("wait_timeout", "delay_ms"), [(1, 1500), pytest.param(5, 20_000, marks=soak)])
def test_callers_never_see_a_stale_session(cluster, ledger, wait_timeout, delay_ms):
    api = cluster.api
    query(cluster.mysql.url, f"SET GLOBAL wait_timeout={wait_timeout}")
    for pair in cluster.pairs:
        pair.database_link.cut()
    delayed = finished(api, api.post("/v1/tasks", job(ledger, 1, delay_ms=delay_ms)))
    query(cluster.mysql.url, "SET GLOBAL wait_timeout=DEFAULT")
    # Orbit sets its sessions' own time-out, so end them as a proxy's would.
    for pair in cluster.pairs:
        pair.database_link.cut()
    prompt = finished(api, api.post("/v1/tasks", job(ledger, 2, idempotency_key=str(ledger.path))))

    assert [(task["state"], task["attempt_count"]) for task in (delayed, prompt)] == [("SUCCEEDED", 1)] * 2
    assert datetime.fromisoformat(delayed["completed_at"]) >= datetime.fromisoformat(delayed["available_at"])
    assert api.get("/v1/tasks", limit=1)["items"] == [prompt]


@pytest.mark.parametrize("cut", [Proxy.cut_before, Proxy.cut_after])
def test_a_result_whose_commit_is_cut_counts_once(cluster, ledger, cut):
    owner = cluster.owner()
    api, task = owner.node.api, owner.node.api.post("/v1/tasks", job(ledger, 1, held=True))

    def task_and_attempts():
        return finished(api, task), api.get(f"/v1/tasks/{task['id']}/attempts")["items"]

    eventually(lambda: ledger.count("charged"))
    api.get("/v1/tasks", limit=1)  # A list empties the journal, so the next commit is the result's.
    was_cut = cut(owner.database_link, LONE_COMMIT)
    ledger.release()
    assert was_cut.wait(60)
    view, attempts = before = task_and_attempts()

    assert (view["state"], [attempt["state"] for attempt in attempts]) == ("SUCCEEDED", ["SUCCEEDED"])
    assert ledger.count("charged") == {1: 1}
    assert {worker["running"] for worker in api.items("/v1/workers")} == {0}
    owner.node.restart()
    assert eventually(task_and_attempts) == before


def test_a_node_whose_database_restarts_while_it_loads_is_never_ready_with_part(cluster):
    first, second = cluster.pairs
    cluster.api.put("/v1/queues/waiting", {})
    cluster.api.post("/v1/tasks/batch", {"tasks": [{"handler": "discard", "queue_id": "waiting"}] * 250})
    for node in cluster.nodes:
        node.kill()
    first.database_link.delay = 0.02  # So that the node gets no further before MySQL is gone.
    loading = first.database_link.cut_after(b"FROM orbit_tasks")
    first.node.launch()
    assert loading.wait(60)
    first.database_link.cut(refuse=True)
    assert not first.node.is_ready()
    cluster.mysql.kill()
    first.database_link.restore()
    cluster.mysql.launch()
    first.node.ready()

    assert eventually(lambda: first.node.api.get("/v1/queues/waiting"))["counts"]["ready"] == 250
    second.node.start()


def test_lock_time_outs_and_deadlocks_are_retried_whole(cluster, ledger):
    api, numbers = cluster.api, range(1, 61)
    retention = api.get("/v1/namespace")["retention_ms"]
    api.put("/v1/namespace", {"retention_ms": 200})

    def submit(number):
        options = {"idempotency_key": f"{ledger.path}-{number}", "business_key": "locked", "delay_ms": number * 20}
        time.sleep(0.02)
        return api.post("/v1/tasks", job(ledger, number, policy={"max_attempts": 1}, **options))

    def blocked():
        return int(query(cluster.mysql.url, "SHOW STATUS LIKE 'Innodb_row_lock_current_waits'")[0][1])

    def waits():
        return int(query(cluster.mysql.url, "SHOW STATUS LIKE 'Innodb_row_lock_waits'")[0][1])

    query(cluster.mysql.url, "CREATE DATABASE rival")
    query(cluster.mysql.url, "CREATE TABLE rival.ballast (number INT)")
    with ThreadPoolExecutor(1) as pool, connect(cluster.database) as rival, rival.cursor() as cursor:
        rival.begin()
        # MySQL ends the transaction that has done less.
        cursor.executemany("INSERT INTO rival.ballast VALUES (%s)", [(number,) for number in range(20_000)])
        cursor.execute("SELECT 1 FROM orbit_tasks FORCE INDEX (PRIMARY) FOR UPDATE")
        earlier, submitted = waits(), pool.map(submit, numbers)
        eventually(lambda: waits() > earlier + 1 and blocked(), what="a time-out, and the next try")
        cursor.execute("SELECT 1 FROM orbit_namespaces FOR UPDATE")
        rival.rollback()
        assert len({task["id"] for task in submitted}) == len(numbers)

    assert "LATEST DETECTED DEADLOCK" in query(cluster.mysql.url, "SHOW ENGINE INNODB STATUS")[0][2]
    eventually(lambda: not any(api.items("/v1/tasks", business_key="locked")), what="all to finish and be purged")
    assert ledger.count("charged") == ledger.count("finished") == dict.fromkeys(numbers, 1)
    api.put("/v1/namespace", {"retention_ms": retention})


def test_a_halted_namespace_resumes_on_what_the_backup_holds(cluster):
    later = {"handler": "discard", "delay_ms": 3_600_000}
    kept = cluster.api.post("/v1/tasks", later)
    backup = replication.back_up(cluster.database)
    lost = cluster.api.post("/v1/tasks", later)
    with cluster.cut_off_database():
        replication.restore(cluster.database, backup)
    eventually(lambda: cluster.namespace_row().halted, what="the namespace to halt")

    assert "HALTED: the database lost commits" in run("orbit-admin", "status", "--database", cluster.database).stdout
    assert run("orbit-admin", "resume", "--database", cluster.database, "--namespace", "default").returncode == 0
    for node in cluster.nodes:
        assert eventually(lambda node=node: node.api.get(f"/v1/tasks/{kept['id']}")) == kept
        assert node.api.request("GET", f"/v1/tasks/{lost['id']}").status == 404
