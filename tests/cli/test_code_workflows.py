"""What the command line shows of code workflows, and `orbit deploy check` on them, with a real node and worker."""

import json
import re
import shlex
import sys
import types
import uuid

import pytest
from click.testing import CliRunner

from orbit.cli.main import main
from orbit_sdk import Client
from orbit_sdk.code import guards

SHOP = """
import asyncio
from dataclasses import dataclass
from orbit_sdk import App, Compensation, Flow, Run

app = App(queue=QUEUE)

@dataclass
class Receipt:
    number: int

@app.task
def charge(cents: int, currency: str = "EUR") -> Receipt:
    return Receipt(cents)

@app.task
def refund(charged: Compensation[int, Receipt]) -> None: ...

@app.task
def ship(number: int) -> None: ...

@app.workflow(name=QUEUE + "-order")
async def order(run: Run, cents: int) -> Receipt:
    await run.signal("pay")
    receipt = await run.step(charge.options(compensate=refund), cents)
    run.set_state({"paid": cents})
    asked = await run.request("divide", int)
    asked.reply(cents // asked.payload) if asked.payload >= 0 else asked.refuse("too small")
    await run.signal("close")
    return receipt

@app.workflow(name=QUEUE + "-graph")
def graph(w: Flow, cents: int) -> None:
    w.signal("go")
    w.task("ship", ship, w.call("order", order, cents).number)

@app.task
def recall(sent: Compensation[int, None]) -> None: ...

@app.workflow(name=QUEUE + "-parent")
async def parent(run: Run) -> None:
    await asyncio.gather(*(run.step(ship, number) for number in range(70)))
    await run.child(graph.options(compensate=recall), 5)
"""
SECOND_VERSION = """
@app.workflow(name=QUEUE + "-order", version=2)
async def newer(run: Run, cents: int) -> None: ...
"""


@pytest.fixture(scope="module")
def node(module_launch):
    return module_launch.dev()


class Shop:
    """The old code, with a queue and names of its own."""

    def __init__(self, node, client, launch, monkeypatch):
        self.node, self.client, self.launch, self.monkeypatch = node, client, launch, monkeypatch
        self.queue = client.update_queue(f"q{uuid.uuid4().hex[:8]}").queue_id
        self.source = SHOP.replace("QUEUE", repr(self.queue))
        self.old = sys.modules[self.load().partition(":")[0]]

    def load(self, *edits, more=""):
        """Gives the target for a copy of the code, in which each text of a pair is replaced by the other."""
        source = self.source + more.replace("QUEUE", repr(self.queue))
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        module = types.ModuleType(f"shop_{uuid.uuid4().hex}")
        self.monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(compile(source, "shop.py", "exec"), module.__dict__)
        return f"{module.__name__}:app"

    def work(self):
        self.launch.worker(self.node, self.source, "--queue", self.queue)

    def wait_for(self, handle, text):
        self.node.wait_until(lambda: any(text in cause.message for cause in handle.explain().causes), text)
        return handle

    def paid(self, cents=100):
        handle = self.client.start(self.old.order, cents)
        handle.signal("pay")
        return self.wait_for(handle, "request 'divide'")

    def orbit(self, line, exits=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return result

    def check(self, *edits, exits=1, more=""):
        line = f"deploy check {self.load(*edits, more=more)} --queue {self.queue} --json"
        return {each["code"]: each for each in json.loads(self.orbit(line, exits).stdout)}


@pytest.fixture
def shop(node, point_at, launch, monkeypatch):
    point_at(node)
    with Client() as client:
        yield Shop(node, client, launch, monkeypatch)


def test_deploy_check_replays_live_instances(shop):
    shop.work()
    ids = sorted(shop.paid(cents).id for cents in range(12))
    shop.wait_for(shop.client.start(shop.old.order, 1), "signal 'pay'")
    tasks = len(list(shop.client.list_tasks(queue_id=shop.queue)))

    assert {code: each["count"] for code, each in shop.check(exits=0).items()} == {"ON_VERSION": 13}
    found = shop.check(("refund), cents)", "refund), cents + 1)"))["DIVERGED"]
    assert sorted(found["ids"]) == ids
    assert re.fullmatch(r"at shop.py:25 the code asks for step 'charge', .* in cents", found["message"])
    found = shop.check(('run.set_state({"paid": cents})', "1 / cents"))["WOULD_BLOCK"]
    assert (found["ids"], found["message"]) == (ids[:1], "ZeroDivisionError at shop.py:26: division by zero")
    assert "cannot read" in shop.check(("number: int\n", "number: str\n"))["WOULD_BLOCK"]["message"]
    found = shop.check(('-order")', '-order", version=2)'))
    assert found["MISSING_WORKFLOW"]["count"] == found["ON_VERSION"]["count"] == 13
    assert len(list(shop.client.list_tasks(queue_id=shop.queue))) == tasks

    # The undo is in the record, so the code cannot take it back.
    found = shop.check(("charge.options(compensate=refund)", "charge"), ("def refund", "def other"))
    assert (found["MISSING_HANDLER"]["handler"], found["MISSING_HANDLER"]["count"]) == ("refund", 12)
    assert shop.check(("Compensation[int,", "Compensation[str,"))["INVALID_INPUT"]["step"] == ["charge"]
    assert "refund" in {need.handler for need in shop.client.needed_handlers() if need.queue_id == shop.queue}


def test_deploy_check_counts_each_side_of_a_change(shop):
    shop.work()
    shop.paid()
    shop.client.update_queue(shop.queue, paused=True)
    for _ in range(2):
        shop.client.start(shop.old.order, 1)
    target = shop.load(
        ('await run.signal("pay")', 'await (asyncio.sleep(5) if run.changed("wait") else run.signal("pay"))')
    )
    shown = " ".join(shop.orbit(f"deploy check {target} --queue {shop.queue}").stdout.split())
    name = f"{shop.queue}-order"
    assert f"{name} 1 3 all {name} 1 1 changed('wait') is False {name} 1 2 changed('wait') is True" in shown


def test_code_that_spins_is_replayed_only_once(shop, monkeypatch):
    for _ in range(3):
        shop.client.start(shop.old.order, 1)
    monkeypatch.setattr(guards, "SPIN_SECONDS", 0.5)
    found = shop.check(('await run.signal("pay")', "while True: pass"))
    assert (found["WOULD_BLOCK"]["count"], found["NOT_REPLAYED"]["count"]) == (1, 2)


def test_deploy_check_judges_steps_that_wait_for_room_across_pages(shop):
    narrow = shop.client.update_queue(f"{shop.queue}-narrow", max_backlog=1).queue_id
    shop.source = shop.source.replace("step(ship,", f"step(ship.options(queue={narrow!r}),").replace("(70)", "(2500)")
    shop.work()
    parent = shop.wait_for(shop.client.start(shop.old.parent), "waits for room")

    def numbers():
        calls = (call for each in shop.client.list_forecasts("workflow") if each.id == parent.id for call in each.calls)
        return [int(bytes(call.input.value)) for call in calls if call.queue_id == narrow]

    shop.node.wait_until(lambda: len(numbers()) >= 2499, "open every step")
    [started] = shop.client.list_tasks(queue_id=narrow)
    assert numbers() == [number for number in range(2500) if number != int(bytes(started.input))]
    parent.cancel(force=True)


def test_deploy_check_follows_calls_between_graphs_and_code(shop):
    shop.work()
    parent = shop.wait_for(shop.client.start(shop.old.parent), "waits for workflow")
    assert set(shop.check(exits=0)) == {"ON_VERSION"}
    assert shop.check(
        ("order(run: Run, cents: int", "order(run: Run, cents: list"), ("Flow, cents: int", "Flow, cents")
    )["INVALID_INPUT"]["step"] == ["order"]
    renamed = ("number: int\n", "code: int\n"), (".number)", ".code)")
    assert "$.number" in shop.check(*renamed)["MISSING_FIELD"]["message"]

    [child] = shop.client.list_workflows(definition=f"{shop.queue}-graph")
    shop.client.signal(child.id, "go")
    shop.wait_for(shop.client.workflow(child.id), "waits for workflow")
    assert "$.number" in shop.check(*renamed)["MISSING_FIELD"]["message"]

    newest = [each["id"] for each in shop.client.paginate(f"/v1/workflows/{parent.id}/calls", dict, query={"limit": 7})]
    assert newest == [step.id for step in parent.steps()][::-1]
    assert "Those are the latest" in shop.orbit(f"workflows show {parent.id}").stderr


def test_a_schedule_needs_only_the_newest_version_unless_it_names_one(shop):
    name, moved = shop.client.publish(shop.old.order).name, ('-order")', '-order", version=2)')
    settings = {"definition": name, "cron": "@yearly", "arguments": {"cents": 5}}
    shop.client.put_schedule(shop.queue, **settings)
    assert shop.check(moved, exits=0) == {}
    assert "tip" in shop.check(moved, ("Run, cents: int", "Run, cents: int, tip: int"))["INVALID_INPUT"]["message"]
    shop.client.put_schedule(shop.queue, version=1, **settings)
    assert shop.check(moved)["MISSING_WORKFLOW"]["kind"] == "schedule"


def test_deploy_check_judges_the_arguments_of_waiting_tasks_and_steps(shop):
    shop.client.submit("charge", 5, arguments={"currency": "SEK"}, queue=shop.queue)
    step = {"kind": "TASK", "handler": "charge", "queue_id": shop.queue, "input": 5}
    step["arguments"] = {"currency": {"$ref": ["steps", "go"]}}
    shop.client.publish({"name": shop.queue, "steps": {"go": {"kind": "SIGNAL", "signal": "go"}, "pay": step}})
    shop.client.start(shop.queue)
    shop.check(('"EUR")', '"EUR", tip: int = 0)'), exits=0)
    for edit, name in [((', currency: str = "EUR"', ""), "currency"), (('"EUR")', '"EUR", *, tip: int)'), "tip")]:
        target = shop.load(edit)
        found = json.loads(shop.orbit(f"deploy check {target} --queue {shop.queue} --json", 1).stdout)
        assert {each["kind"] for each in found if name in each["message"]} == {"task", "workflow"}


def test_a_token_for_a_steps_queue_learns_of_its_undos_and_no_more(shop):
    bank = shop.client.update_queue(f"{shop.queue}-bank").queue_id
    shop.source = shop.source.replace("@app.task\ndef refund", f"@app.task(queue={bank!r})\ndef refund")
    shop.work()
    shop.paid()

    def seen(queue):
        token = shop.node.api.post("/v1/tokens", {"name": queue, "scopes": ["workflows:read"], "queues": [queue]})
        with Client(shop.node.url, token["token"]) as client:
            return [(each.unread, [call.handler for call in each.calls]) for each in client.list_forecasts("workflow")]

    assert seen(bank) == [("FORBIDDEN", ["refund"])]
    assert seen(shop.queue) == [(None, [f"workflow//{shop.queue}-order"])]


def test_recovery_is_not_advised_where_the_code_itself_gave_up(shop):
    shop.source = shop.source.replace('signal("pay")', 'signal("pay", timeout=0)')
    shop.work()
    instance = shop.client.start(shop.old.order, 1)
    shop.orbit(f"workflows result {instance.id}", 1)
    shown = shop.orbit(f"workflows explain {instance.id}").stdout
    assert "No signal 'pay' came in time" in shown and "recover" not in shown


def test_an_instance_is_started_asked_shown_and_blocked(shop):
    name = f"{shop.queue}-order"
    for _ in range(2):
        shop.orbit(f"workflows publish {shop.load(more=SECOND_VERSION)}")
        assert shop.client.get_definition(name).version == 2
    shop.orbit(f"workflows publish {shop.load()}")
    id = shop.orbit(f"workflows signal-or-start {name} o1 pay --input 100").stdout.strip()
    assert f"no worker on queue '{shop.queue}' has workflow '{name}'" in shop.orbit(f"workflows show {id}").stdout
    assert f"workflow {name}" in shop.orbit(f"tasks list --queue {shop.queue}").stdout
    assert shop.orbit(f"workflows state {id}").stdout == "null\n"
    assert "--idempotency-key" in shop.orbit(f"workflows request {id} other --timeout 10ms", 4).stderr

    shop.work()
    assert shop.orbit(f"workflows request {id} divide 4").stdout == "25\n"
    assert json.loads(shop.orbit(f"workflows state {id}").stdout) == {"paid": 100}
    assert "workflow/" not in shop.orbit("workers").stdout
    assert "too small" in shop.orbit(f"workflows request {shop.paid().id} divide -- -1", 1).stderr

    blocked = shop.paid()
    blocked.signal("divide", 0)
    shop.wait_for(blocked, "blocked")
    shown = shop.orbit(f"workflows show {blocked.id}").stdout
    assert 'Published state: {"paid": 100}' in shown
    assert re.search(r"charge +TASK +SUCCEEDED +handlers.py:25 +\.*=+\.* ", shown)
    assert "ZeroDivisionError at handlers.py:28" in shown and "Traceback" in shown
    assert shop.check(exits=0)["BLOCKED_NOW"]["ids"] == [blocked.id]
