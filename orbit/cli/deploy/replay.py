"""Replays live instances of code workflows against an app's code. No step runs, since nothing reaches the node."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from orbit.cli.deploy.findings import MOST_MESSAGES, Code, Finding
from orbit_sdk import Client, NotFound
from orbit_sdk.client import path
from orbit_sdk.code import guards, history
from orbit_sdk.code.workflow import CodeWorkflow
from orbit_sdk.wire.code import Entry, History

READERS = 8
MOST_READINGS = 3
SIDES: dict[bool, Code] = {False: "BEFORE_CHANGE", True: "AFTER_CHANGE"}

Version = tuple[str, int]
Records = tuple[list[Entry], History]

# They differ from one instance to the next, and tell a person nothing.
_DIGESTS = re.compile(r" \([0-9a-f]{16} in the record, [0-9a-f]{16} now\)")


class Replays:
    """`sides` counts, for each version and `changed` name, the instances for which that is true and false."""

    def __init__(self, client: Client) -> None:
        self.sides = defaultdict[tuple[str, int, str], Counter[bool]](Counter)
        self._client = client
        self._findings = defaultdict[Version, dict[tuple[Code, str], Finding]](dict)
        self._spinning: set[Version] = set()

    @property
    def findings(self) -> list[Finding]:
        return [finding for found in self._findings.values() for finding in found.values()]

    def check(self, instances: Mapping[str, CodeWorkflow[Any, Any]]) -> Iterator[None]:
        """Takes each instance's new code by its id, and yields as each is done."""
        waiting = self._client.list_workflows(needs_attention=True) if instances else ()
        blocked = {each.id for each in waiting if each.blocked}
        for id, records in self._histories(instances):
            workflow = instances[id]
            if records is None:
                self._report(id, workflow, "NOT_REPLAYED", "not replayed, as it kept restarting or has been purged")
            elif problem := self._replay(workflow, records):
                if not records[1].drive.run or self._is_still_on(id, workflow):
                    self._report(id, workflow, *problem)
            elif id in blocked:
                message = "blocked now, though this code replays what it has done: a worker with this code will try it"
                self._report(id, workflow, "BLOCKED_NOW", message)
            yield

    def _histories(self, instances: Mapping[str, object]) -> Iterator[tuple[str, Records | None]]:
        """Reads only a few ahead, since a history can be large."""
        with ThreadPoolExecutor(READERS) as pool:
            ahead = deque[tuple[str, Future[Records | None]]]()
            for id in instances:
                ahead.append((id, pool.submit(self._history, id)))
                if len(ahead) > READERS:
                    yield ahead[0][0], ahead.popleft()[1].result()
            yield from ((id, future.result()) for id, future in ahead)

    def _history(self, id: str) -> Records | None:
        """None if the instance has been purged. A restart cuts a reading short."""
        with suppress(NotFound):
            for _ in range(MOST_READINGS):
                if records := history.read_until(self._page, id, 0, None):
                    return records
        return None

    def _page(self, id: str, page: int) -> History:
        return self._client.request("GET", path("/v1/workflows/{}/history", id), History, query={"page": page})

    def _replay(self, workflow: CodeWorkflow[Any, Any], records: Records) -> tuple[Code, str] | None:
        version = workflow.name, workflow.version
        if version in self._spinning:
            return "NOT_REPLAYED", "not replayed, as this code did not finish for another instance"
        execution = history.replayed(workflow, records[1].drive, records[0])
        problem, has_spun = execution.problem, execution.has_spun
        for name, side in execution.changes.items():
            self.sides[*version, name][side] += 1
        execution.close()
        if has_spun:
            self._spinning.add(version)
            return "WOULD_BLOCK", f"it ran for {guards.SPIN_SECONDS:g} s without waiting: move long work to a step"
        if problem is None:
            return None
        return "DIVERGED" if problem.error.code == "DIVERGED" else "WOULD_BLOCK", problem.error.message

    def _is_still_on(self, id: str, workflow: CodeWorkflow[Any, Any]) -> bool:
        """One that restarts may have moved to another version since it was listed."""
        with suppress(NotFound):
            return self._client.get_workflow(id).version == workflow.version
        return False

    def _report(self, id: str, workflow: CodeWorkflow[Any, Any], code: Code, message: str) -> None:
        found, message = self._findings[workflow.name, workflow.version], _DIGESTS.sub("", message)
        if (code, message) not in found and len(found) >= MOST_MESSAGES and code in ("DIVERGED", "WOULD_BLOCK"):
            message = "for further reasons"
        finding = found.setdefault((code, message), Finding.of_version(code, message, workflow.name, workflow.version))
        finding.count += 1
        finding.ids.append(id)


def counts(live: Counter[Version], sides: Mapping[tuple[str, int, str], Counter[bool]]) -> Iterator[Finding]:
    """How many instances are on each version, and on each side of each `changed`."""
    for (name, version), count in sorted(live.items()):
        yield Finding.of_version("ON_VERSION", "live instances", name, version, count)
        for change in sorted(key[2] for key in sides if key[:2] == (name, version)):
            side = sides[name, version, change]
            for answer, code in SIDES.items():
                yield Finding.of_version(code, f"changed({change!r}) is {answer}", name, version, side[answer], change)
