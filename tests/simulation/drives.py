"""The SDK's `Drives` in a simulated worker."""

from msgspec import json

from orbit.actors.runtime.scheduler import SECOND
from orbit.net.http import Request
from orbit_sdk.code.drives import Drives
from orbit_sdk.code.surroundings import Surroundings
from orbit_sdk.errors import Unavailable
from orbit_sdk.handlers.context import TaskContext
from orbit_sdk.wire.code import drive_handler
from orbit_sdk.wire.worker import HandlerOffer
from tests.simulation.nodes import handle, headers
from tests.simulation.programs import app, program

BUILD = "build"
_POLICY = app.handlers[drive_handler(program.name), 1].policy
OFFERS = tuple(HandlerOffer(drive_handler(program.name, build), policy=_POLICY) for build in ("", BUILD))


class Driver:
    """It is also the client through which `Drives` reads a history.

    Nothing here can block. So a page that has not been fetched is unavailable, and the drive is run again once it has.
    """

    def __init__(self, worker):
        self._worker, self._world, self._process = worker, worker.world, worker.process
        self._evictions = self._world.random.choice([0, 0, 0.1, 0.5])
        self._pages, self._missing = {}, None
        surroundings = Surroundings(
            lambda: self._process.now() / SECOND,
            self._world.entropy,
            lambda seconds, act: self._process.call_later(int(seconds * SECOND), act).cancel,
            lambda functions: BUILD,
        )
        self._drives = Drives(app.handlers, lambda: self, surroundings=surroundings)

    def close(self):
        self._drives.close()

    def finish(self, attempt, end):
        """The attempt's time has passed. `end` takes its report."""
        grant, report = attempt.grant, attempt.plan.report
        if grant.token not in self._worker.running:
            return
        task = TaskContext(grant, attempt.started_at)
        if grant.workflow_id and self._world.chance(self._evictions):
            self._drives.close()
        if report is None:
            self._drive(task, {}, end)
            return
        if grant.call and report.ending == "SUCCEEDED" and not grant.reconcile:
            report = self._drives.run_ahead(task, report)
            self._world.counts["run ahead"] += bool(report.turn)
        self._world.show(bytes(report.turn))
        end(report)

    def request(self, method, path, kind, query):
        target = f"{path}?page={query['page']}"
        if target not in self._pages:
            self._missing = target
        if self._pages.get(target) is None:
            raise Unavailable("no page")
        return json.decode(self._pages[target], type=kind)

    def _drive(self, task, pages, end):
        self._pages, self._missing = pages, None
        report = self._drives.drive(program, task)
        if self._missing is None:
            self._world.note("drive", task.grant.workflow_id, len(report.turn))
            self._world.show(f"{bytes(task.grant.input)[:3000]} gives {bytes(report.turn)[:3000]}")
            end(report)
        else:
            self._world.spawn(self._fetch(task, pages, self._missing, end))

    async def _fetch(self, task, pages, target, end):
        request = Request("GET", target.encode(), headers(self._worker.tenant.token))
        _, reply = await self._worker.cluster.reach(request, handle)
        self._world.note("history read", target, reply and reply.status)
        page = reply.body if reply and reply.status == 200 else None
        self._process.call_soon(lambda: self._drive(task, pages | {target: page}, end))
