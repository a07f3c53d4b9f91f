"""Every route, found in the route table, with awkward paths, queries and bodies."""

import json
import re
from random import Random
from urllib.parse import quote, urlencode

import pytest

from orbit.net.api.routing import ROUTES
from orbit.testing.engine import Engine
from orbit_sdk.wire.schedules import PreviewSchedule, ScheduleSettings
from tests.fuzz.mutations import ANYTHING, Mutator
from tests.fuzz.wired import check_error
from tests.simulation import shapes
from tests.simulation.world import World

HANDLERS = ["work", "charge", "undo", "poll", "count", "source"]
# Restarting the namespace is what this route is for.
FUZZED = [route for route in ROUTES if not route.path.endswith("/restart")]
FUZZED.sort(key=lambda route: route.method == "DELETE")
# Fields that are optional one by one, though a request needs one of them.
SOUND = {ScheduleSettings: {"name": "leaf", "cron": "@daily", "handler": "work"}, PreviewSchedule: {"cron": "@daily"}}


class Caller:
    def __init__(self, engine, seed):
        self.engine, self.world, self.random = engine, World(seed), Random(seed)
        self.known = known = {
            "handler": HANDLERS,
            "queue_id": ["default", "narrow"],
            "queues[]": ["default"],
            "definition": ["leaf", "tree", "code"],
            "name": ["leaf", "leaf", "leaf", "go"],
            "limit": [1, 2],
            "retention_ms": [86_400_000],
            "max_backlog": [1000],
            "step": ["step-0", "step-1"],
            "business_key": ["order"],
            "actor": ["namespace"],
            "interval_ms": [60_000],
            "wait_ms": [0, 1],
            "tasks[]": [{"handler": "work"}],
            "workflows[]": [{"definition": "tree"}],
        }
        self.mutator, self.accepted = Mutator(self.random, known), set()
        engine.put("/v1/queues/narrow", {})
        engine.post("/v1/workflow-definitions", shapes.definition(self.world, "leaf", []))
        engine.post("/v1/workflow-definitions", shapes.definition(self.world, "tree", ["leaf"]))
        engine.post("/v1/workflow-definitions", {"name": "code", "version": 1, "steps": {}, "code": {}})
        engine.worker(*HANDLERS, queues=known["queue_id"], run=self._run)

    def restock(self):
        """Replaces what the last round has finished or deleted."""
        self.send("PUT", "/v1/schedules/leaf", json.dumps(SOUND[ScheduleSettings]).encode())
        self.send("PUT", "/v1/subscriptions/leaf", b'{"handler": "notify"}')
        self.send("POST", "/v1/workflows", b'{"definition": "code", "business_key": "order"}')
        for _ in range(2):
            self.send("POST", "/v1/tasks", json.dumps(shapes.task_options(self.world)).encode())
            self.send("POST", "/v1/workflows", b'{"definition": "tree", "business_key": "order"}')

    def fuzz(self, route):
        mutator = self.mutator
        path = re.sub(r"{(\w+)}", lambda name: quote(mutator.named(name[1]), "", errors="surrogatepass"), route.path)
        if route.query_type is not None:
            path += "?" + urlencode(mutator.sample(route.query_type), errors="surrogatepass")
        sound = SOUND.get(route.body_type, {})
        body = mutator.encoded(sound | mutator.sample(route.body_type)) if route.body_type else b""
        if self.send(route.method, path[:30_000], body) < 300:
            self.accepted.add(route)

    def define(self):
        """Damaged definitions that are still accepted go on to run."""
        definition = self.mutator.json(shapes.definition(self.world, "tree", ["leaf"]))
        if self.send("POST", "/v1/workflow-definitions", json.dumps(definition).encode()) == 201:
            start = {"definition": definition["name"], "input": self.random.choice(ANYTHING)}
            self.send("POST", "/v1/workflows", json.dumps(start).encode())

    def send(self, method, path, body):
        reply = self.engine.request(method, path, body)
        assert reply.status < 500, (method, path[:300], body[:1000], reply.body)
        if reply.status >= 400:
            check_error(reply.status, reply.body)
        elif reply.body.startswith(b"{"):
            self._learn(path, reply.json)
        return reply.status

    def _learn(self, path, reply):
        made = {"/v1/tasks": "task_id", "/v1/workflows": "workflow_id", "/v1/tokens": "token_id"}.get(path)
        if made and "id" in reply:
            for name in (made, "ids[]"):
                self.known.setdefault(name, []).append(reply["id"])
        if reply.get("next_cursor"):
            self.known.setdefault("cursor", []).append(reply["next_cursor"])
        if "/events?" in path and reply.get("items"):
            self.known["event_id"] = [event["id"] for event in reply["items"]]

    def _run(self, attempt):
        result = self.random.choice([value for value in ANYTHING if value != "\ud800"])
        self.random.choice([lambda: attempt.succeed(result)] * 3 + [attempt.raise_error, attempt.fail, lambda: None])()


@pytest.mark.parametrize("seed", range(4))
def test_bad_requests_are_refused_and_harm_nothing(seed):
    with Engine(entropy=Random(seed).randbytes) as engine:
        [ownership] = engine.node.node_state.ownerships.values()
        context, caller = ownership.context, Caller(engine, seed)
        for _ in range(8):
            caller.restock()
            for route in FUZZED:
                for _ in range(3 if route.body_type else 1):
                    caller.fuzz(route)
            for _ in range(10):
                caller.define()
            engine.advance(milliseconds=300)
        assert len(caller.accepted) > 0.7 * len(FUZZED), "too little gets past the first checks"
        assert ownership.context is context
        assert engine.get("/v1/quarantine")["items"] == []
