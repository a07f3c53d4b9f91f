"""Compares what Orbit stored with the ledgers of acknowledgements and handler calls."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from orbit_bench.faults.traffic import PATIENCE_SECONDS, Traffic
from orbit_bench.rig.api import Api
from orbit_bench.rig.waiting import eventually


def finish_all_work(api: Api, traffic: Traffic) -> int:
    """Waits until all is finished. Resolves uncertain tasks from the ledger as an operator would, and counts them."""
    resolved: set[str] = set()

    def finished() -> bool:
        for task in list(api.items("/v1/tasks", state="RECONCILING")):
            number = task["input"]["number"]
            ran = number in traffic.ledger.count("charged")
            resolution = {"outcome": "SUCCEEDED", "result": -number} if ran else {"outcome": "RETRY"}
            if api.request("POST", f"/v1/tasks/{task['id']}/resolve", resolution).status == 200:
                resolved.add(task["id"])
        open_work = [("workflows", "RUNNING"), ("tasks", "QUEUED"), ("tasks", "RUNNING"), ("tasks", "RECONCILING")]
        return not any(
            any(api.items(f"/v1/{kind}", state=state, business_key=traffic.name)) for kind, state in open_work
        )

    eventually(finished, PATIENCE_SECONDS, what="all work to finish")
    return len(resolved)


def find_discrepancies(api: Api, traffic: Traffic, disturbed: bool) -> Iterator[str]:
    """Unless handlers were `disturbed`, even an idempotent one must have run once, in one attempt."""
    tasks = [task for task in api.items("/v1/tasks", business_key=traffic.name) if task["source"]["kind"] == "caller"]
    workflows = list(api.items("/v1/workflows", business_key=traffic.name))
    yield from _compare("tasks", traffic.tasks, tasks, "result")
    yield from _compare("workflows", traffic.workflows, workflows, "output")
    charged, notified = traffic.ledger.count("charged"), traffic.ledger.count("notified")
    yield from _describe("RECONCILE_ONLY handlers ran twice", _repeated(charged))
    yield from _describe(
        "tasks succeeded with no handler call", traffic.tasks.keys() - charged.keys() - notified.keys()
    )
    yield from _describe("workflows skipped a step", traffic.workflows.keys() - (charged.keys() & notified.keys()))
    if not disturbed:
        yield from _describe("idempotent handlers ran twice without cause", _repeated(notified))
        yield from _describe("tasks were charged a second attempt", (t["id"] for t in tasks if t["attempt_count"] != 1))


def _compare(kind: str, acknowledged: dict[int, str], stored: list[Any], outcome: str) -> Iterator[str]:
    if not acknowledged:
        yield f"no {kind} were acknowledged"
    expected = {each: ("SUCCEEDED", -number) for number, each in acknowledged.items()}
    found = {item["id"]: (item["state"], item[outcome]) for item in stored}
    yield from _describe(f"acknowledged {kind} are lost", expected.keys() - found.keys())
    yield from _describe(f"{kind} exist that nobody was told of", found.keys() - expected.keys())
    wrong = (each for each in expected.keys() & found.keys() if found[each] != expected[each])
    yield from _describe(f"{kind} have the wrong outcome", wrong)


def _repeated(calls: Counter[int]) -> list[int]:
    return [number for number, times in calls.items() if times > 1]


def _describe(problem: str, examples: Iterable[object]) -> Iterator[str]:
    if found := list(examples):
        yield f"{len(found)} {problem}, such as {found[0]}"
