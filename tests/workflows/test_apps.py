"""The example applications, each copied out of the checkout and run as its README says."""

import ast
import re
import shutil
import sys
from itertools import count
from pathlib import Path

import pytest

from orbit_bench.rig.mysql import scratch_database
from tests.support import Process, WorkerProcess, eventually, run

APPS = Path(__file__).parents[2] / "sdk" / "examples" / "apps"
DONE, UNDONE = ["reserve", "charge"], ["reserve", "charge", "refund", "release"]


class Project:
    def __init__(self, launch, node, name):
        self.node, self.api, self.folder, self.name = node, node.api, launch.folder(name), name
        self.launch, self.numbers = launch, count()
        shutil.copytree(APPS / name, self.folder, dirs_exist_ok=True)
        self.worker = launch.start(WorkerProcess(self.folder, node, f"{name}:app"))

    def begin(self, *arguments, **env):
        command = [sys.executable, f"{self.name}.py", *arguments]
        name = f"command-{next(self.numbers)}"
        return self.launch.start(Process(name, command, self.folder, self.node.client_env | env))

    def run(self, *arguments, **env):
        command = self.begin(*arguments, **env)
        assert command.wait(600) == 0, command.log
        return command.log.strip()

    def orbit(self, *arguments):
        finished = run("orbit", "workflows", *arguments, env=self.node.client_env)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    def readme_commands(self):
        [block] = re.findall(r"```sh\n(.*?)```", (self.folder / "README.md").read_text(), re.DOTALL)
        return [line.split()[2:] for line in block.splitlines()]

    def lines(self, name):
        return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

    def ending(self, workflow_id):
        view = self.api.get(f"/v1/workflows/{workflow_id}", wait_ms=60_000)
        return view["error"]["code"] if view["error"] else view["state"]


@pytest.fixture(scope="module")
def node(module_launch, mysql_server):
    return module_launch.dev(module_launch.enter_context(scratch_database(mysql_server)))


@pytest.mark.parametrize("folder", sorted(APPS.iterdir()), ids=lambda folder: folder.name)
def test_an_application_imports_only_the_sdk(folder):
    statements = [node for file in folder.glob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    imported = {node.module for node in statements if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in statements if isinstance(node, ast.Import) for alias in node.names}

    outside = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    assert outside - {file.stem for file in folder.glob("*.py")} == {"orbit_sdk"}


@pytest.fixture(scope="module")
def saga(module_launch, node):
    return Project(module_launch, node, "order_saga")


def history(saga, order_id):
    return [line.split()[0] for line in saga.lines("journal.txt") if line.endswith(f" {order_id}")]


def place(saga, order_id, *options):
    workflow_id = saga.run("place", order_id, *options)
    eventually(lambda: history(saga, order_id) == DONE)
    return workflow_id


def needing_a_person(saga):
    return [view["id"] for view in saga.api.items("/v1/workflows", needs_attention="true")]


def test_an_approved_order_ships_and_a_rejected_one_is_undone_in_reverse(saga):
    approved, _, rejected, _ = (saga.run(*command) for command in saga.readme_commands())

    assert (saga.ending(approved), history(saga, "o-1")) == ("SUCCEEDED", [*DONE, "ship"])
    assert (saga.ending(rejected), history(saga, "o-2")) == ("rejected", UNDONE)


def test_a_cancel_refunds_once(saga):
    workflow_id = place(saga, "cancelled")

    saga.orbit("cancel", workflow_id)

    assert (saga.ending(workflow_id), history(saga, "cancelled")) == ("CANCELLED", UNDONE)


def test_a_deadline_refunds_once(saga):
    for seconds in ("1", "4", "16"):  # On a busy machine, a short deadline can come before the charge.
        assert saga.ending(saga.run("place", seconds, ORDER_DEADLINE_SECONDS=seconds)) == "DEADLINE_EXCEEDED"
        if "charge" in history(saga, seconds):
            break

    assert history(saga, seconds) == UNDONE


def test_an_uncertain_charge_holds_the_refund_until_it_is_reconciled(saga):
    (saga.folder / "bank-closed").touch()
    workflow_id = place(saga, "uncertain", "--lose-reply")
    eventually(lambda: needing_a_person(saga) == [workflow_id])

    assert saga.api.post(f"/v1/workflows/{workflow_id}/cancel")["state"] == "SETTLING"
    assert [step["state"] for step in saga.api.items(f"/v1/workflows/{workflow_id}/steps")] == ["SUCCEEDED", "ACTIVE"]
    (saga.folder / "bank-closed").unlink()

    assert (saga.ending(workflow_id), history(saga, "uncertain")) == ("CANCELLED", UNDONE)


def test_a_failed_refund_needs_a_person_and_can_be_recovered(saga):
    workflow_id = place(saga, "refused")
    (saga.folder / "bank-closed").touch()

    saga.run("reject", "refused")
    eventually(lambda: needing_a_person(saga) == [workflow_id])
    assert workflow_id in saga.orbit("list", "--needs-attention", "--json")
    assert history(saga, "refused") == DONE
    (saga.folder / "bank-closed").unlink()
    saga.orbit("recover", workflow_id)

    assert (saga.ending(workflow_id), history(saga, "refused"), needing_a_person(saga)) == ("rejected", UNDONE, [])


@pytest.mark.parametrize("customers", [1000, *(pytest.param(n, marks=pytest.mark.soak) for n in (10_000, 100_000))])
def test_a_fan_out_repeats_no_item_when_its_node_is_killed_half_way(launch, database_url, customers):
    node = launch.dev(database_url)
    nightly = Project(launch, node, "nightly_statements")
    node.api.put("/v1/queues/default", {"max_starts_per_second": customers // 4})
    command = nightly.begin(customers)
    eventually(lambda: len(nightly.lines("sent.txt")) > customers * 0.45, timeout=600)

    node.kill()
    node.start().api.put("/v1/queues/default", {"max_starts_per_second": None})

    unreachable = list(range(400, customers + 1, 400))
    assert command.wait(600) == 0
    assert command.log == f"Sent {customers - len(unreachable)}. Unreachable: {unreachable}\n"
    assert sorted([*map(int, nightly.lines("sent.txt")), *unreachable]) == list(range(1, customers + 1))


@pytest.mark.parametrize("turns", [12, pytest.param(1000, marks=pytest.mark.soak)])
def test_an_agent_carries_its_memory_and_waits_for_a_person_in_a_child(launch, node, turns):
    agent = Project(launch, node, "tidy_agent")
    command = agent.begin("run", turns)

    for backup, answer in ((2, "no"), (1, "yes")):
        question = re.compile(rf"backup {backup}\? .* (\w+)\n")
        [turn_id] = eventually(lambda question=question: question.findall(agent.worker.log), timeout=600)
        assert node.api.get(f"/v1/workflows/{turn_id}/source")["kind"] == "workflow"
        agent.run(answer, turn_id)

    assert (command.wait(), command.log) == (0, f"Memory(remaining=0, removed={turns - 1}, kept=1)\n")
    limited = agent.begin("run", 100, MOST_TURNS="5")
    assert limited.wait() == 1
    assert 'the last state is {"remaining":95,"removed":5,"kept":0}' in limited.log
