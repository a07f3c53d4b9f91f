"""The users of one namespace: callers who submit and read, and an operator who steers and cleans up."""

import json
from functools import partial

from msgspec.structs import replace

from orbit.domain.base import to_text
from orbit.domain.tasks.records import Task
from orbit.store import provisioning, tables
from orbit_sdk.wire.access import SCOPES
from orbit_sdk.wire.common import GENERATED_KEY_PREFIX
from tests.simulation import programs, shapes
from tests.simulation.handlers import QUEUES, padding
from tests.simulation.shapes import some
from tests.simulation.witness import Witness
from tests.simulation.worker import Worker

UNANSWERED = (None, 429, 503)
BLOCKED_LANES = 2100
BLOCKED = "unserved-"


class Tenant:
    def __init__(self, world, cluster, name):
        self.world, self.cluster, self.name = world, cluster, name
        self.token = cluster.server.run(
            partial(provisioning.bootstrap, namespace=name, name="sim", scopes=SCOPES, entropy=world.entropy)
        )
        self.witness = Witness(world)
        self.in_flight = 0
        self.program = replace(
            programs.program.definition(), **some(world, 0.2, timeout_ms=shapes.milliseconds(world, 0.3, 3))
        )
        self._sent = []
        self._purges = world.chance(0.15)

    def hire(self):
        self.witness.workers.append(Worker(self.world, self.cluster, self))

    async def call(self, method, path, body=None, may=(), tries=1):
        """Gives the body of a success. A refusal that is not in `may` is a violation."""
        world = self.world
        self.in_flight += 1
        for remaining in reversed(range(tries)):
            asked_at = world.now()
            status, reply = await self.cluster.call(self.token, method, path, body)
            world.note("reply", self.name, method, path, status)
            if status not in UNANSWERED or not remaining:
                break
            await world.sleep(world.leases(0, 0.2))
        self.in_flight -= 1
        if status not in (200, 201):
            gone = status == 404 and not self.witness.purged.isdisjoint(path.replace("?", "/").split("/"))
            world.require(
                status in UNANSWERED or status in may or gone, "a sound request is not refused", path, body, reply
            )
            return None
        for view in reply.get("items", [reply]):
            if "source" in view and "completed_at" in view:
                self.witness.shown(view, asked_at)
        return reply

    async def set_up(self):
        world, choice, insist = self.world, self.world.random.choice, partial(self.call, tries=100)
        limits = some(world, 0.4, max_starts_per_second=choice([2, 5]), max_backlog=choice([2, 6]), ageing_ms=500)
        await insist("PUT", "/v1/queues/narrow", {"max_concurrency": choice([1, 2]), **limits})
        quota = some(world, 0.5, max_concurrency=choice([2, 3, 5]))
        retention = some(world, self._purges, retention_ms=shapes.milliseconds(world, 0.1, 1))
        await insist("PUT", "/v1/namespace", quota | retention)
        for name, children in {"leaf": [], "stem": ["leaf"], "tree": ["leaf"]}.items():
            definition = self.witness.definitions[name] = shapes.definition(world, name, children)
            await insist("POST", "/v1/workflow-definitions", definition)
        if world.chance(0.3):
            await insist("PUT", "/v1/queues/default", {"ageing_ms": shapes.milliseconds(world, 0, 0.1)})
        if world.chance(0.3):
            await insist("PUT", "/v1/subscriptions/watch", shapes.subscription(world))
        if world.chance(0.4):
            await insist("PUT", "/v1/schedules/clock", shapes.schedule(world))
        if world.has_code:
            await insist("POST", "/v1/workflow-definitions", self.program)
        for _ in range(world.random.randint(1, 2) + world.has_code):
            self.hire()

    async def block_lanes(self):
        """Urgent tasks that no worker can run, each in a lane of its own. They stay until all else has finished."""
        self.world.note("blocked lanes", self.name)
        for first in range(0, BLOCKED_LANES, 700):
            tasks = [
                {"handler": f"{BLOCKED}{number}", "priority": 3, "fairness_key": "xyz"[number % 3]}
                for number in range(first, first + 700)
            ]
            await self.call("POST", "/v1/tasks/batch", {"tasks": tasks}, tries=100)

    async def cancel_blocked(self):
        while any(map(_is_blocked, self.witness.unfinished())):
            await self.call("POST", "/v1/tasks/cancel", {"filter": {"state": "QUEUED"}}, tries=100)

    def unfinished(self):
        return [each for each in self.witness.unfinished() if not _is_blocked(each)]

    async def act(self):
        actions = {
            self._submit: 6,
            self._submit_batch: 1,
            self._submit_debounced: 1,
            self._repeat: 2,
            self._start: 3,
            self._start_program: 5 * self.world.has_code,
            self._signal_or_start: 2 * self.world.has_code,
            self._control_program: 5 * self.world.has_code,
            self._read: 3,
            self._collect: 1,
            self._control_task: 2,
            self._control_workflow: 3,
            self._resolve_any: 1,
            self._pause_queue: 0.3,
            self._control_schedule: len(self.witness.committed[tables.SCHEDULES]),
        }
        await self.world.random.choices(list(actions), list(actions.values()))[0]()

    async def prove_alive(self):
        """However little the storm let through, this must succeed."""
        await self.call(
            "POST", "/v1/tasks", self.new_request(handler="work", policy={"safety": "IDEMPOTENT"}), tries=100
        )

    def is_done(self):
        paused = any(queue.paused for queue in self.witness.committed[tables.QUEUES].values())
        return not (self.in_flight or paused or self._is_ticking() or self.unfinished())

    async def tidy(self):
        """Does all that unfinished work may be waiting for a person to do."""
        if self._is_ticking():
            await self.call("POST", "/v1/schedules/clock/pause")
        for queue in list(self.witness.committed[tables.QUEUES].values()):
            if queue.paused:
                await self.call("PUT", f"/v1/queues/{queue.id}", {"paused": False})
        for record in self.unfinished():
            path = f"/v1/workflows/{record.id}"
            if record.state == "RECONCILING" and record.spec.handler != "charge":
                await self._resolve(record.id)
            elif record.id in self.witness.instances and record.paused:
                await self.call("POST", f"{path}/resume", may=[409])
            elif record.id in self.witness.instances and (record.is_blocked or (record.ending and record.attention)):
                await self._recover(record.id)
        for step in list(self.witness.committed[tables.ACTIVATIONS].values()):
            if step.kind == "SIGNAL" and step.state == "ACTIVE" and step.deadline is step.wake_at is None:
                await self._signal(step.id[:32])

    def new_request(self, **fields):
        """Each request has a business key of its own, by which the witness knows when it was first sent."""
        world, number = self.world, len(self._sent)
        self.witness.asked["sent", f"request-{number}"] = world.now()
        key = world.random.choice([f"key-{number}", f"{GENERATED_KEY_PREFIX}{world.now():014x}{number:08x}"])
        value = [number, padding(world)]
        request = {"input": value, "business_key": f"request-{number}", "idempotency_key": key, **fields}
        self._sent.append(request)
        return request

    def _new_task(self):
        start_by = some(self.world, 0.15, start_by=to_text(self.world.now() + self.world.leases(0, 1)))
        arguments = some(self.world, 0.2, arguments={"more": padding(self.world)})
        return self.new_request(**shapes.task_options(self.world), **start_by, **arguments)

    async def _send(self, request):
        view = await self.call("POST", "/v1/tasks" if "handler" in request else "/v1/workflows", request, tries=3)
        self.world.require(view is None or view["input"] == request["input"], "a key gives its own task", request, view)

    async def _submit(self):
        await self._send(self._new_task())

    async def _submit_debounced(self):
        """No one else has the key, so each reply must name a task that has this very input."""
        world, key = self.world, self.world.entropy(4).hex()
        options = shapes.task_options(world) | {"debounce_key": key, "delay_ms": shapes.milliseconds(world, 0, 0.1)}
        for number in range(3):
            value = [number, padding(world)]
            request = options | {"input": value, "idempotency_key": f"{key}-{number}"}
            if not (view := await self.call("POST", "/v1/tasks", request, tries=3)):
                return
            if view["id"] not in self.witness.purged:
                stored = self.witness.input_of(self.witness.tasks[view["id"]])
                world.require(json.loads(stored) == value, "acknowledged means committed", request, view)
            await world.sleep(world.leases(0, 0.05))

    async def _start(self):
        await self._send(self.new_request(definition=self.world.random.choice(list(self.witness.definitions))))

    async def _start_program(self):
        await self._send(self.new_request(definition="program", arguments={"plan": shapes.plan(self.world)}))

    async def _signal_or_start(self):
        plan = ["block", ["signal", None], shapes.plan(self.world, 0)]
        start = {"definition": "program", "business_key": "shared", "input": None, "arguments": {"plan": plan}}
        body = {"start": start, "signal": self._new_signal()}
        self._check_stored(await self.call("POST", "/v1/workflows/signal-or-start", body, tries=3))

    async def _repeat(self):
        if self._sent:
            await self._send(self.world.random.choice(self._sent))

    async def _submit_batch(self):
        requests = [self._new_task() for _ in range(3)]
        requests.append(requests[0])
        reply = await self.call("POST", "/v1/tasks/batch", {"tasks": requests}, tries=2)
        for request, receipt in zip(requests, reply["items"] if reply else (), strict=False):
            made = self.witness.tasks.get(receipt.get("id"))
            stored = "error" in receipt or (made and made.spec.idempotency_key == request["idempotency_key"])
            self.world.require(stored, "acknowledged means committed", request, receipt)

    async def _read(self):
        wait = f"?wait_ms={shapes.milliseconds(self.world, 0, 0.2)}"
        paths = ["/v1/tasks?limit=5", "/v1/workflows?limit=3", "/v1/queues", "/v1/queues/narrow/explain"]
        if task := self._pick(self.witness.tasks):
            paths += [f"/v1/tasks/{task.id}{rest}" for rest in ("", wait, wait, "/attempts", "/explain")]
        if instance := self._pick(self.witness.instances):
            paths += [f"/v1/workflows/{instance.id}{rest}" for rest in (wait, "/steps", "/events", "/explain")]
        await self.call("GET", self.world.random.choice(paths))

    async def _collect(self):
        if ids := [task.id for task in self.witness.tasks.values() if not _is_blocked(task)]:
            await self.call("POST", "/v1/tasks/wait", {"ids": ids, "wait_ms": 1})

    async def _control_task(self):
        if task := self._pick(self.witness.tasks):
            action = "cancel" if task.completed_at is None or self.world.chance(0.5) else "retry"
            await self.call("POST", f"/v1/tasks/{task.id}/{action}", may=[409])

    async def _control_program(self):
        await self._control_workflow({key: each for key, each in self.witness.instances.items() if each.code})

    async def _control_workflow(self, among=None):
        if instance := self._pick(among or self.witness.instances):
            action = self.world.random.choice(["pause", "resume", "cancel", "recover", "signal", "signal"])
            if action == "recover" or instance.state == "FAILED":
                await self._recover(instance.id)
            elif action == "signal":
                await self._signal(instance.id)
            else:
                body = some(self.world, 0.3 * (action == "cancel"), force=True)
                await self.call("POST", f"/v1/workflows/{instance.id}/{action}", body, may=[409])

    async def _resolve_any(self):
        if task := self._pick({task.id: task for task in self.witness.tasks.values() if task.state == "RECONCILING"}):
            await self._resolve(task.id)

    async def _pause_queue(self):
        path = f"/v1/queues/{self.world.random.choice(QUEUES)}"
        await self.call("PUT", path, {"paused": True})
        await self.world.sleep(self.world.leases(0, 0.3))
        await self.call("PUT", path, {"paused": False})

    async def _control_schedule(self):
        now = self.world.now()
        span = {"start": to_text(now - self.world.leases(0, 0.6)), "end": to_text(now)}
        action, body = self.world.random.choice([("pause", {}), ("resume", {}), ("resume", {}), ("backfill", span)])
        await self.call("POST", f"/v1/schedules/clock/{action}", body, may=[409] if self._purges else [])

    def _is_ticking(self):
        return any(not each.paused or each.waiting for each in self.witness.committed[tables.SCHEDULES].values())

    async def _resolve(self, task_id):
        outcome = self.world.random.choice(["SUCCEEDED", "FAILED", "RETRY"])
        self.witness.asked[outcome, task_id] += 1
        body = {"outcome": outcome, **({"result": "resolved"} if outcome == "SUCCEEDED" else {})}
        # It is sent again after a lost reply, and the witness allows one more attempt for it at most.
        body["generation"] = self.witness.tasks[task_id].attempt_count if task_id in self.witness.tasks else 0
        await self.call("POST", f"/v1/tasks/{task_id}/resolve", body, may=[409], tries=3)

    async def _recover(self, instance_id):
        self.witness.asked["recover", instance_id] += 1
        seen = self.witness.instances.get(instance_id)
        body = {"action": self.world.random.choice(["RETRY", "RETRY", "RESTART"]), "revision": seen and seen.revision}
        await self.call("POST", f"/v1/workflows/{instance_id}/recover", body, may=[409], tries=3)

    async def _signal(self, instance_id):
        is_code = self.witness.instances[instance_id].code is not None
        body = self._new_signal() | some(self.world, 0.4 * is_code, wants_reply=True)
        self._check_stored(await self.call("POST", f"/v1/workflows/{instance_id}/signals", body, tries=2))

    def _new_signal(self):
        key = self.world.entropy(4).hex()
        return {"name": "go", "payload": [key, padding(self.world)], "idempotency_key": key}

    def _check_stored(self, signal):
        if signal is not None and (instance_id := signal["workflow_id"]) not in self.witness.purged:
            stored = instance_id + signal["id"] in self.witness.committed[tables.SIGNALS]
            self.world.require(stored, "acknowledged means committed", signal)

    def _pick(self, records):
        """Prefers what is unfinished."""
        every = [record for record in records.values() if not _is_blocked(record)]
        live = [record for record in every if record.completed_at is None]
        chosen = live if live and self.world.chance(0.7) else every
        return self.world.random.choice(chosen) if chosen else None


def _is_blocked(record):
    return isinstance(record, Task) and record.spec.handler.startswith(BLOCKED)
