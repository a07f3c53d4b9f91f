"""A namespace's published definitions, and the instances that start from them."""

from hashlib import sha256
from operator import attrgetter

import msgspec
from msgspec import structs

from orbit.domain import arguments, values
from orbit.domain.access import Token, reaches
from orbit.domain.base import MILLISECOND, Origin, Refused
from orbit.domain.definitions.plan import Plan
from orbit.domain.settings import Backlog, no_such_queue
from orbit.domain.tasks.admission import key_conflict
from orbit.domain.workflows.records import Instance, Published
from orbit_sdk.wire.code import MAX_WORKFLOW_NAME_BYTES, drive_handler
from orbit_sdk.wire.definitions import MAX_CALL_DEPTH, AnyStep, CallStep, Definition, WorkStep
from orbit_sdk.wire.workflows import StartWorkflow

MAX_DEFINITION_BYTES = 8 << 20
MAX_UNFINISHED = 2_000_000
MOST_PLANS = 200
MOST_PLAN_BYTES = 8 << 20  # Of their text. A plan takes several times that.

# A new instance, and its input.
Started = tuple[Instance, bytes]


class Library:
    """For those who only read it."""

    def __init__(self) -> None:
        self.versions: dict[str, dict[int, Published]] = {}
        self._current: dict[str, Published] = {}  # By name, the version that was published last
        self._plans: dict[str, Plan] = {}
        self._plan_bytes: dict[str, int] = {}
        self.size = 0  # Of the text of every version

    def find(self, name: str, version: int | None) -> Published:
        published = self.versions.get(name, {}).get(version) if version else self._current.get(name)
        if published is None:
            wanted = f"version {version} of " if version and name in self.versions else ""
            raise Refused("NOT_FOUND", f"{wanted}`definition` {name[:255]!r} is not published: publish it first")
        return published

    def plan(self, published: Published) -> Plan:
        plan = self._plans.get(published.id)
        if plan is None:
            while len(self._plans) >= MOST_PLANS or sum(self._plan_bytes.values()) > MOST_PLAN_BYTES:
                oldest = next(iter(self._plans))
                del self._plans[oldest], self._plan_bytes[oldest]
            self._plan_bytes[published.id] = len(published.text)
            plan = self._plans[published.id] = Plan(msgspec.json.decode(published.text, type=Definition))
        return plan

    def start(self, request: StartWorkflow, origin: Origin, instance_id: str, now: int) -> Started:
        values.check_key(request.idempotency_key, "idempotency_key")
        values.check_key(request.business_key, "business_key")
        values.check_key(request.traceparent, "traceparent")
        published = self.find(request.definition, request.version)
        definition = self.plan(published).definition
        parameters, timeout_ms = definition.parameters, definition.timeout_ms
        value, is_packed = arguments.pack(request.input, request.arguments, always=bool(parameters))
        if (parameters or is_packed) and definition.code is None:
            input, named = arguments.unpack(value, is_packed)
            arguments.check_names(
                parameters, bool(input), arguments.members(named) if named else (), repr(published.name)
            )
        instance = Instance(
            instance_id,
            published.name,
            published.version,
            values.inline(value),
            origin,
            now,
            idempotency_key=request.idempotency_key,
            business_key=request.business_key,
            traceparent=request.traceparent,
            deadline=None if timeout_ms is None else now + timeout_ms * MILLISECOND,
            has_arguments=is_packed,
        )
        return instance, value


class EditableLibrary(Library):
    def add(self, published: Published) -> None:
        versions = self.versions.setdefault(published.name, {})
        self.size += 0 if published.version in versions else len(published.text)
        versions[published.version] = published
        if self._plans.pop(published.id, None):
            del self._plan_bytes[published.id]
        current = self._current.get(published.name, published)
        self._current[published.name] = max(published, current, key=attrgetter("rank", "version"))

    def draft(self, definition: Definition, token: Token, backlog: Backlog, now: int) -> tuple[Published, bool]:
        """Checks a definition, and gives the version that it is or would be, and whether that is new."""
        name, wanted = definition.name, definition.version
        values.check_key(name, "name")
        steps = {step_name: self._pinned(step_name, step) for step_name, step in definition.steps.items()}
        definition = structs.replace(definition, steps=steps, version=None)
        if len(text := msgspec.json.encode(definition)) > MAX_DEFINITION_BYTES:
            raise Refused("TOO_LARGE", "the definition is over the limit of 8 MiB: split it with CALL steps")
        jobs = [job for node in Plan(definition).nodes.values() for job in node.jobs()]
        content = msgspec.json.encode(structs.replace(definition, output_schemas=()))
        digest = sha256(values.canonical(content)).hexdigest()
        known = self.versions.get(name, {})
        for earlier in sorted(known.values(), key=attrgetter("rank", "version"), reverse=True):
            if earlier.digest == digest and wanted in (None, earlier.version):
                token.require_reach(earlier.guard)
                text = msgspec.json.encode(structs.replace(definition, version=earlier.version))
                has_new_schemas = definition.output_schemas and text != earlier.text and self._may_replace(name, token)
                return structs.replace(earlier, text=text) if has_new_schemas else earlier, False
        backlog.check_memory()
        if not self._may_replace(name, token):
            raise Refused("PERMISSION_DENIED", f"{name!r} has a version that the token has no access to: rename yours")
        code = definition.code
        if code and (wanted is None or len(name.encode()) > MAX_WORKFLOW_NAME_BYTES):
            raise Refused(
                "INVALID_ARGUMENT", "a definition with `code` needs a `version`, and a name of 200 bytes at most"
            )
        # The code says what its version is, and may change the settings that go with it.
        if wanted in known and not (code and self.plan(known[wanted]).definition.code):
            raise Refused("CONFLICT", f"`version` {wanted} of {name!r} exists with other content: give a new version")
        children = [self.find(*child) for child in {job.child for job in jobs if job.child}]
        for child in children:
            token.require_reach(child.guard)
        own = {(task.handler, task.handler_version, task.queue_id) for job in jobs if (task := job.request)}
        if code and wanted:
            own.add((drive_handler(name), wanted, code.queue_id))
        handlers = tuple(sorted(own.union(*(child.handlers for child in children))))
        queues = tuple(sorted({queue for _, _, queue in handlers}))
        token.require_queues(*queues)
        for queue in queues:
            if queue not in backlog.limits:
                raise no_such_queue(queue)
        depth = 1 + max((child.depth for child in children), default=0)
        if depth > MAX_CALL_DEPTH:
            raise Refused("INVALID_ARGUMENT", f"child workflows nest past the limit of {MAX_CALL_DEPTH}: flatten them")
        version = wanted or max(known, default=0) + 1
        if version >= 2**31:
            raise Refused("CONFLICT", f"{name!r} has used its highest `version`: give an unused one")
        text = msgspec.json.encode(structs.replace(definition, version=version))
        key, rank = f"{name}\0{version:010d}", self._next_rank(name)
        if code and name in self._current and version < self._current[name].version:
            rank = known[version].rank if version in known else 0  # An old worker has only now connected.
        return Published(key, name, version, text, digest, queues, handlers, depth, now, token.queues, rank), True

    def made_current(self, published: Published, token: Token) -> Published | None:
        """The record of a known version that is published again, if that changes which one a start by name gets."""
        if self._current[published.name] is published or not self._may_replace(published.name, token):
            return None
        return structs.replace(published, rank=self._next_rank(published.name))

    def _may_replace(self, name: str, token: Token) -> bool:
        """Whoever sets the current version gets the input of each later start."""
        return all(reaches(token.queues, earlier.guard) for earlier in self.versions.get(name, {}).values())

    def _next_rank(self, name: str) -> int:
        return self._current[name].rank + 1 if name in self._current else 1

    def _pinned(self, name: str, step: AnyStep) -> AnyStep:
        if not isinstance(step, WorkStep) or step.definition is None:
            return step
        try:
            child = self.find(step.definition, step.version)
            has_input = bool(step.input) or not isinstance(step, CallStep)
            if (called := self.plan(child).definition).code is None:
                arguments.check_names(called.parameters, has_input, step.arguments, repr(child.name))
            return structs.replace(step, version=child.version)
        except Refused as refusal:
            raise Refused("INVALID_ARGUMENT", f"step {name[:255]!r}: {refusal.message}") from None


def check_room(unfinished: int) -> None:
    if unfinished >= MAX_UNFINISHED:
        raise Refused("RESOURCE_EXHAUSTED", f"the limit of {MAX_UNFINISHED} unfinished workflows is reached")


def check_repeat(request: StartWorkflow, original: Instance, original_input: bytes) -> None:
    """The version may differ, since a deploy may come between a start and its repeat."""
    named_alike = (request.definition, request.business_key) == (original.definition, original.business_key)
    value, is_packed = arguments.pack(request.input, request.arguments, always=original.has_arguments)
    if not named_alike or is_packed != original.has_arguments or not values.same(value, original_input):
        raise key_conflict(f"workflow {original.id}")
