"""What users test with: their app, the real engine and the real clients, with time in the test's hands."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from typing import Any, Self, TypeVar
from urllib.parse import quote

from msgspec import Raw, json
from msgspec.structs import replace

from orbit.testing import stubs
from orbit.testing.context import Context
from orbit.testing.engine import Engine, Reply
from orbit.testing.host import Host
from orbit.testing.scripted import Attempt, ScriptedWorker
from orbit.testing.transport import DirectAsyncClient, DirectClient
from orbit_sdk import App, AsyncClient, Client, Handler, WaitTimeout, Workflow
from orbit_sdk.client import default
from orbit_sdk.client.kinds import Kind
from orbit_sdk.code.drives import Drives
from orbit_sdk.errors import from_api_error
from orbit_sdk.handlers.callees import Callee
from orbit_sdk.handlers.parameters import Call
from orbit_sdk.handlers.resources import Resource
from orbit_sdk.wire.common import NO_ARGUMENTS, Outcome, Outcomes
from orbit_sdk.wire.tasks import TaskView
from orbit_sdk.wire.workflows import WorkflowView
from orbit_sdk.worker.worker import offers_for

T = TypeVar("T")

# A schedule or a reconciler always has a next event, so a wait with no timeout needs another bound.
MOST_EVENTS = 20_000


class Harness:
    """Handlers run one at a time, and only inside `run_until_idle`, `advance` and a wait for a result."""

    def __init__(self, app: App | None = None, *, start: datetime | None = None) -> None:
        """`start` is the time that the engine's clock shows at first."""
        if start is not None and start.tzinfo is None:
            raise ValueError("start has no time zone: give one, such as datetime(2030, 1, 1, tzinfo=UTC)")
        self._app = app or App()
        self._engine = Engine(start=start)
        self._lock = threading.RLock()  # The code under test may call the clients from any thread.
        self._drives = Drives(self._app.handlers, lambda: self.client, keeps_replaying=True)
        self._host = Host(self._app, self._drives)
        self._handlers = self._drives.with_builds(self._app.handlers)
        self._losses: list[tuple[set[tuple[str, int]], bool]] = []
        self._step_inputs: dict[str, dict[str, Raw]] = {}  # By task. A node does not keep all of a code workflow's.
        self._worker: ScriptedWorker | None = None
        self.client: Client = DirectClient(self, self._engine.token)
        self.async_client: AsyncClient = DirectAsyncClient(self, self._engine.token)
        for queue in {handler.queue_id for handler in self._handlers.values() if handler.queue_id}:
            self._engine.put(f"/v1/queues/{quote(queue, safe='')}", {})
        for workflow in self._drives.workflows:
            self.client.publish(workflow)
        self._closers = ExitStack()
        self._closers.callback(self._drives.close)
        self._closers.enter_context(default.replaced(self.client, self.async_client))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            self._host.close()
        finally:
            self._closers.close()
            self.client.close()
            self._engine.close()

    @property
    def now(self) -> datetime:
        return self._engine.now

    def run_until_idle(self) -> None:
        """Runs every task and step that is due, and those that follow from them. No time passes."""
        self.advance()

    def advance(self, duration: timedelta = timedelta(), /, **parts: float) -> None:
        """Takes a timedelta or its arguments. What comes due on the way runs at its own time."""
        with self._working():
            self._pass(duration + timedelta(**parts))

    def stub(
        self,
        handler: Handler[Any, Any] | str,
        run: Callable[..., object] | None = None,
        *,
        returns: object = None,
        raises: BaseException | None = None,
    ) -> list[Any]:
        """Replaces a handler with `run`, a result or an error. Gives a list that gains the input of each call."""
        if (run is not None) + (returns is not None) + (raises is not None) > 1:
            raise TypeError("give only one of run, returns and raises")
        calls: list[Any] = []
        for key in self._keys(handler):
            original = handler if isinstance(handler, Handler) else self._app.handlers.get(key)
            self._handlers[key] = stubs.stand_in(original, key[0], run or stubs.fixed(returns, raises), calls)
        return calls

    def stub_resource(self, resource: Resource[T], value: T) -> None:
        """Call it before any handler runs, and the real resource is never opened."""
        self._host.resources[resource] = value

    def lose_worker(self, during: Handler[Any, Any] | str, *, after_effect: bool = True) -> None:
        """The next worker to start this handler dies unheard: once the handler has run, or before it is called."""
        self._losses.append((self._keys(during), after_effect))

    def restart(self, **downtime: float) -> None:
        """Crashes the node and starts another. Takes the arguments of a timedelta, for how long none is up."""
        with self._lock:
            self._engine.restart(**downtime)

    def submitted(self, handler: Handler[T, Any] | str) -> list[Any]:
        """The input of each task for this handler, oldest first, or a dict by name of one that has arguments."""
        tasks = self.client.list_tasks(handler=handler if isinstance(handler, str) else handler.name)
        return _calls(handler, (replace(task, **self._step_inputs.get(task.id, {})) for task in tasks))

    def started(self, workflow: Workflow[T, Any] | str) -> list[Any]:
        """`submitted` for the instances of a workflow."""
        name = workflow if isinstance(workflow, str) else workflow.name
        return _calls(workflow, self.client.list_workflows(definition=name))

    def exchange(self, method: str, target: str, body: bytes = b"") -> Reply:
        """One HTTP request, as the clients make it."""
        with self._lock:
            return self._engine.request(method, target, body)

    def outcome(self, kind: Kind, id: str, timeout: timedelta | None) -> Outcome:
        """How the clients wait for a result."""

        def look() -> Outcome | None:
            reply = self.exchange("POST", f"{kind.path}/wait", json.encode({"ids": [id]}))
            return next(iter(json.decode(reply.body, type=Outcomes).items), None) if reply.status == 200 else None

        if (outcome := self.wait_for(look, timeout)) is None:
            explain = self.client.explain_task if kind.noun == "task" else self.client.explain_workflow
            when = "and waiting longer seems no use" if timeout is None else f"after {timeout} of virtual time"
            raise WaitTimeout(f"The {kind.noun} {id} has no outcome, {when}. {explain(id).summary}")
        if outcome.refused:
            raise from_api_error(outcome.refused)
        return outcome

    def wait_for(self, look: Callable[[], T | None], timeout: timedelta | None) -> T | None:
        """Time skips from one event to the next, until `look` finds something."""
        with self._working():
            end = None if timeout is None else self.now + timeout
            step: timedelta | None = timedelta()
            for _ in range(MOST_EVENTS):
                if step is None:
                    break
                self._pass(step)
                if (found := look()) is not None:
                    return found
                step = self._engine.until_next_event()
                if end is not None:
                    step = None if self.now >= end else min(end - self.now, timedelta.max if step is None else step)
            return None

    @contextmanager
    def _working(self) -> Iterator[None]:
        if self._worker is not None:
            raise RuntimeError("Handlers run one at a time in a test, so one cannot wait for another: use a workflow")
        self._connect()
        try:
            yield
        finally:
            with self._lock:
                if self._worker is not None:
                    self._worker.leave()
                self._worker = None

    def _connect(self) -> None:
        queues = [queue.queue_id for queue in self.client.list_queues()]
        with self._lock:
            self._worker = self._engine.worker(*offers_for(self._handlers), capacity=1, queues=queues, name="test")

    def _pass(self, duration: timedelta) -> None:
        end = self.now + duration
        while worker := self._worker:
            with self._lock:
                if not self._engine.run_until(lambda: bool(worker.running), end - self.now):
                    return
            self._perform(worker.running[0])

    def _perform(self, attempt: Attempt) -> None:
        grant = attempt.grant
        key = grant.handler, grant.handler_version
        if grant.call:
            self._step_inputs[grant.task_id] = {"input": grant.input, "arguments": grant.arguments or NO_ARGUMENTS}
        loss = next((loss for loss in self._losses if key in loss[0] and not grant.reconcile), None)
        task = Context(attempt, self._lock)
        report = self._host.call(self._handlers[key], task) if loss is None or loss[1] else None
        with self._lock:
            if task.progress_json is not None:
                attempt.progress(Raw(task.progress_json))
            if loss is not None:
                self._losses.remove(loss)
                attempt.worker.settle()  # What it emitted got through.
                attempt.worker.leave()
                self._connect()
            elif report is not None:
                attempt.deliver(report)

    def _keys(self, handler: Handler[Any, Any] | str) -> set[tuple[str, int]]:
        if isinstance(handler, str):
            return {key for key in self._handlers if key[0] == handler} or {(handler, 1)}
        return {(name, handler.version) for name in (handler.name, *handler.aliases)}


def _calls(
    target: Handler[Any, Any] | Workflow[Any, Any] | str, newest_first: Iterable[TaskView | WorkflowView]
) -> list[Any]:
    is_typed = not isinstance(target, str) and target.parameters.named
    parameters = target.parameters if is_typed else Callee(stubs.any_parameters).parameters  # type: ignore[union-attr]
    calls = []
    for each in newest_first:
        has_arguments = bytes(each.arguments) != b"{}"
        is_left_out = has_arguments and bytes(each.input) == b"null" and parameters.has_default
        calls.append(
            stubs.shown(
                parameters, Call(None if is_left_out else each.input, each.arguments if has_arguments else None)
            )
        )
    return calls[::-1]
