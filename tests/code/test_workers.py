"""Code workflows on real nodes and workers."""

import pytest

from orbit_bench.rig.mysql import connect, scratch_database
from orbit_sdk import Client, outbox
from orbit_sdk.outbox.relay import Relay
from orbit_sdk.outbox.table import Table
from tests.support import eventually, query

SOURCE = """
import asyncio, os, time

from orbit_sdk import App, Flow, Run
from orbit_sdk.code import drives, guards

drives.MOST_KEPT = int(os.environ.get("MOST_KEPT", drives.MOST_KEPT))
drives.MOST_KEPT_BYTES = int(os.environ.get("MOST_KEPT_BYTES", drives.MOST_KEPT_BYTES))
guards.SPIN_SECONDS = float(os.environ.get("SPIN_SECONDS", guards.SPIN_SECONDS))
app = App(backend=os.environ.get("BACKEND", "asyncio"))
calls = []


@app.task
def pay(payment: str) -> int:
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(payment + "\\n")
    time.sleep(60 if "HANGS" in os.environ else 0)
    return os.getpid()


@app.task(safety="IDEMPOTENT")
async def double(number: int) -> int:
    return 2 * number


@app.task
def count_calls(id: str) -> int:
    return calls.count(id)


@app.workflow
async def leaf(run: Run, number: int) -> int:
    return await run.step(double, number)


@app.workflow
async def parent(run: Run, number: int) -> int:
    async with asyncio.timeout(600):
        return sum(await asyncio.gather(run.child(leaf, number), run.step(double, 1), asyncio.sleep(0.01, 0)))


@app.workflow
async def payer(run: Run, count: int) -> list[int]:
    calls.append(run.id)
    workers = []
    while await run.signal("go"):
        workers += [await run.step(pay, f"{run.id} {len(workers) + each}") for each in range(count)]
        run.set_state(len(workers))
    return workers


@app.workflow
async def mendable(run: Run) -> int:
    worker = await run.step(pay, run.id)
    return worker // DIVISOR


@app.workflow
async def refund(run: Run) -> int:
    await run.step(pay, run.id)
    return await run.step(double.options(queue="bank"), 4)


@app.workflow
async def spinner(run: Run) -> None:
    while await run.step(double, 1):
        while True:
            pass


@app.workflow
def graph(w: Flow, number: int) -> int:
    return w.task("double", double, number)


@app.workflow
async def calls_graph(run: Run) -> int:
    return await run.child(graph, 4)
"""
WORKER_SCOPES = ["workers:connect", "workers:consume"]


class Site:
    def __init__(self, launch, node, client):
        self.launch, self.node, self.client = launch, node, client
        self.ledger = launch.folder("ledger") / "payments"

    def worker(self, *options, divisor=1, **env):
        names = {each.id for each in self.client.list_workers()}
        source = f"{SOURCE}\nDIVISOR = {divisor}\n"
        worker = self.launch.worker(
            self.node, source, "--grace", "5s", *options, env={"LEDGER": str(self.ledger), **env}
        )
        eventually(lambda: {each.id for each in self.client.list_workers()} - names)
        return worker

    def payments(self):
        return self.ledger.read_text().splitlines()

    def token(self, scopes, queues=None):
        return self.client.create_token("worker", scopes, queues=queues).token

    def blocked(self, handle):
        return eventually(lambda: handle.get().blocked).message

    def pay_once_more(self, handles):
        for handle in handles:
            before = handle.state()
            handle.signal("go", True)
            eventually(lambda handle=handle, before=before: handle.state() != before)


@pytest.fixture(scope="module")
def node(module_launch, mysql_server):
    return module_launch.dev(module_launch.enter_context(scratch_database(mysql_server)))


@pytest.fixture
def site(launch, node):
    with Client(url=node.url, token=node.token) as client:
        yield Site(launch, node, client)


@pytest.mark.parametrize(
    ("backend", "count"), [("asyncio", 30), ("trio", 5), pytest.param("asyncio", 1000, marks=pytest.mark.soak)]
)
def test_parents_that_wait_for_children_need_only_one_slot(site, backend, count):
    site.worker("--capacity", 1, BACKEND=backend)
    handles = site.client.start_many("parent", range(count))
    assert site.client.results(handles, timeout=600) == [2 * number + 2 for number in range(count)]


def test_two_workers_share_instances_and_pay_nothing_twice(site):
    first, _ = site.worker("--capacity", 2), site.worker("--capacity", 2)
    handles = site.client.start_many("payer", [15] * 8)
    for handle in handles:
        handle.signal("go", True)
    eventually(lambda: all(handle.state() for handle in handles))
    first.stop()
    for handle in handles:
        handle.signal("go", True), handle.signal("go", False)

    results = site.client.results(handles, timeout=50)
    assert len({worker for result in results for worker in result}) == 2
    assert sorted(site.payments()) == sorted(f"{handle.id} {number}" for handle in handles for number in range(30))


@pytest.mark.parametrize("budget", [{}, {"MOST_KEPT": "1"}, {"MOST_KEPT_BYTES": "20000"}], ids=str)
def test_a_worker_replays_an_instance_only_if_its_cache_has_no_room(site, budget):
    site.worker(**budget)
    handles = site.client.start_many("payer", [2, 2])
    for _ in range(4):
        site.pay_once_more(handles)

    calls = site.client.submit("count_calls", handles[0].id).result(timeout=50)
    assert calls >= 4 if budget else calls == 1
    assert len(site.payments()) == len(set(site.payments())) == 16


def test_a_blocked_instance_goes_on_with_other_code_that_is_already_connected(site):
    site.worker(divisor=0)
    blocked = site.client.start("mendable")
    assert "ZeroDivisionError at handlers.py" in site.blocked(blocked)
    site.worker(divisor=1)
    blocked.result(timeout=50)

    handles = site.client.start_many("mendable", [None] * 20)
    site.client.results(handles, timeout=50)
    assert any(event.type == "BLOCKED" for handle in handles for event in handle.events())
    assert sorted(site.payments()) == sorted(handle.id for handle in [blocked, *handles])


def test_a_workers_token_must_reach_the_queues_of_its_steps(site):
    site.client.update_queue("bank")
    limited = site.worker(ORBIT_TOKEN=site.token(WORKER_SCOPES, ["default"]))
    handle = site.client.start("refund")
    assert "token has no access to its queue" in site.blocked(handle)
    limited.stop()

    site.worker("--queue", "default", "--queue", "bank", ORBIT_TOKEN=site.token(WORKER_SCOPES, ["default", "bank"]))
    handle.recover()
    assert (handle.result(timeout=50), site.payments()) == (8, [handle.id])


def test_a_worker_publishes_a_graph_that_is_a_child_if_its_token_may(site):
    limited = site.worker(ORBIT_TOKEN=site.token(WORKER_SCOPES))
    handle = site.client.start("calls_graph")
    assert "workflows:define" in site.blocked(handle)
    limited.stop()

    site.worker(ORBIT_TOKEN=site.token([*WORKER_SCOPES, "workflows:define"]))
    handle.recover()
    assert handle.result(timeout=50) == 8


def test_the_outbox_starts_an_instance(site, mysql_url):
    site.worker()
    query(mysql_url, outbox.SCHEMA)
    with connect(mysql_url) as connection:
        outbox.start(connection.cursor(), "leaf", arguments={"number": 21}, business_key="from the outbox")
        Relay(site.client).relay_batch(Table(connection.cursor()))

    [instance] = site.client.list_workflows(business_key="from the outbox")
    assert site.client.workflow(instance.id).result(timeout=50) == 42


def test_a_worker_that_is_killed_in_a_payment_leaves_it_unknown(launch):
    node = launch.dev(lease="2s")
    with Client(url=node.url, token=node.token) as client:
        site = Site(launch, node, client)
        doomed = site.worker(HANGS="1")
        handle = client.start("mendable")
        eventually(lambda: site.ledger.exists() and site.payments())
        doomed.kill()
        site.worker()

        [unknown] = eventually(lambda: list(client.list_tasks(state="RECONCILING")))
        client.resolve_task(unknown.id, "SUCCEEDED", 7)
        assert (handle.result(timeout=50), site.payments()) == (7, [handle.id])


def test_an_instance_that_spins_after_a_step_leaves_its_worker_serving(site):
    site.worker("--capacity", 1, SPIN_SECONDS="0.5")
    handle = site.client.start("spinner")
    eventually(lambda: [step.state for step in handle.steps()] == ["SUCCEEDED"])

    assert site.client.start("leaf", 4).result(timeout=50) == 8
    assert handle.cancel(force=True).state in ("SETTLING", "CANCELLED")
