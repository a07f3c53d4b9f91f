"""Checks the calls that waiting work can still make against an app's code."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec

from orbit.cli.deploy.findings import FAILING, MOST_MESSAGES, Code, Finding
from orbit.cli.deploy.input_fit import InputType, refusal_of
from orbit.cli.deploy.result_types import Function, ResultTypes
from orbit.domain.tasks.labels import workflow_of
from orbit_sdk import App
from orbit_sdk.code.workflow import CodeWorkflow, DriveHandler
from orbit_sdk.handlers.callees import Callee
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.handlers.parameters import Call
from orbit_sdk.wire.forecasts import Forecast, FutureCall, FutureRead, Known, WorkKind

MOST_IDS = 5


class DeployCheck:
    """`checked` counts the work that was looked at, and `partial` the inputs that were not wholly known.

    `live` counts the instances of each version of a code workflow. `to_replay` has the app's code for each instance.
    """

    def __init__(self, app: App, label: str, queues: Sequence[str]) -> None:
        self.checked: dict[WorkKind, int] = {}
        self.partial = 0
        self.live = Counter[tuple[str, int]]()
        self.to_replay: dict[str, CodeWorkflow[Any, Any]] = {}
        self._app, self._label, self._queues = app, label, queues
        self._results = ResultTypes(self._own_function)
        self._types: dict[tuple[Callee, str | None], InputType] = {}
        self._messages: dict[Callee, set[str]] = {}
        self._findings: dict[tuple[object, ...], Finding] = {}
        self._work: tuple[WorkKind, Forecast] = "task", Forecast(None, [], [])
        self._counted: set[object] = set()  # What the current work has been counted for

    @property
    def findings(self) -> list[Finding]:
        return list(self._findings.values())

    def add(self, kind: WorkKind, work: Forecast) -> None:
        if work.id is None or (kind, work.id) != (self._work[0], self._work[1].id):
            self._counted.clear()
        self._work = kind, work
        calls = [call for call in work.calls if self._is_checked(call.queue_id)]
        if work.unread == "DAMAGED":
            self._report("DAMAGED", "not checked, as it is damaged or in quarantine: see `orbit quarantine list`")
        elif work.unread and calls:
            self._report("FORBIDDEN", "not checked, as it uses a queue that the token has no access to")
            for call in calls:
                self._handler_for(call)
        else:
            if calls and self._is_new("checked"):
                self.checked[kind] = self.checked.get(kind, 0) + 1
            for call in calls:
                if kind == "workflow" and work.id and work.definition and not call.step:
                    self._add_live(work.id, work.definition, call)
                else:
                    self._check_call(call)
            for read in work.reads:
                self._check_read(read)
        if work.declared_by == self._label and work.id not in self._app.schedules:
            self._report("DROPPED_SCHEDULE", f"{self._label} declared it, and no longer does")

    def add_forbidden(self, kind: WorkKind, reason: str) -> None:
        """Records that no work of this kind could be read."""
        self._findings["FORBIDDEN", kind] = Finding("FORBIDDEN", True, f"not checked: {reason}", kind)

    def _add_live(self, id: str, name: str, call: FutureCall) -> None:
        """Takes the call of a code instance's own function, which is the only one that belongs to no step."""
        self.live[name, call.handler_version] += 1
        if isinstance(handler := self._handler_for(call), DriveHandler):
            self.to_replay[id] = handler.workflow

    def _handler_for(self, call: FutureCall) -> Handler[Any, Any] | None:
        newer = (version for name, version in self._app.handlers if name == call.handler) if call.takes_newest else ()
        handler = self._app.handlers.get((call.handler, max([call.handler_version, *newer])))
        if handler is None and (workflow := workflow_of(call.handler)):
            message = f"the code has no version {call.handler_version} of the `async def` workflow {workflow!r}"
            self._report("MISSING_WORKFLOW", message, call)
        elif handler is None:
            self._report("MISSING_HANDLER", "the code has no such handler", call)
        return handler

    def _check_call(self, call: FutureCall) -> None:
        if (handler := self._handler_for(call)) is None:
            return
        named = call.arguments or {}
        is_known = all(isinstance(part, Known) for part in (call.input, *named.values()))
        self.partial += not is_known
        function = _function_of(handler)
        for callee in dict.fromkeys((function.callee, *([handler.callee_for(True)] if call.reconciling else []))):
            messages = self._messages.setdefault(callee, set())
            if is_known:
                problem = refusal_of(partial(callee.read, _known_call(call)))
            else:
                problem = self._mismatch(function, callee, call)
            if problem is not None:
                if len(messages) < MOST_MESSAGES:
                    messages.add(problem)
                problem = problem if problem in messages else "for further reasons"
                self._report("INVALID_INPUT", f"the input does not fit {callee.label}: {problem}", call)

    def _mismatch(self, function: Function, callee: Callee, call: FutureCall) -> str | None:
        given = dict(call.arguments or {})
        try:
            function.parameters.check_names(call.has_input, given)
        except TypeError as error:
            return str(error)
        given = {name: part for name, part in given.items() if name in callee.parameters.named}
        for name, part in [*([(None, call.input)] if call.has_input else []), *given.items()]:
            if (callee, name) not in self._types:
                self._types[callee, name] = InputType(callee.parameters, name)
            wanted = self._types[callee, name]
            if problem := next(filter(None, map(wanted.mismatch, self._results.possible_values(part))), None):
                return problem if name is None else f"`{name}`: {problem}"
            if wanted.schema is None:
                reason = f"the input type of {callee.label} has no JSON Schema"
                self._report("NO_SCHEMA", f"an input that is known only in part was not checked: {reason}", call)
        return None

    def _check_read(self, read: FutureRead) -> None:
        if all(map(self._results.lacks, read.results)):
            result = read.results[0]
            path = "".join(f".{key}" if isinstance(key, str) else "[*]" for key in result.path)
            reader = "the step" if read.step else "the workflow's output"
            call = FutureCall(result.handler, result.handler_version, result.queue_id, result, read.step)
            self._report("MISSING_FIELD", f"{reader} reads `${path}`, which the handler's result type lacks", call)

    def _report(self, code: Code, message: str, call: FutureCall | None = None) -> None:
        kind, work = self._work
        about = (call.handler, call.handler_version, call.queue_id, call.step) if call else (None, None, None, ())
        # Each dropped schedule is named, however many there are.
        key = (code, message, kind, work.definition, about, code == "DROPPED_SCHEDULE" and work.id)
        if self._is_new(key):
            finding = self._findings.setdefault(
                key, Finding(code, code in FAILING, message, kind, work.definition, *about)
            )
            finding.count += 1
            if work.id is not None and len(finding.ids) < MOST_IDS:
                finding.ids.append(work.id)

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._counted
        self._counted.add(key)
        return is_new

    def _is_checked(self, queue: str) -> bool:
        return not self._queues or queue in self._queues

    def _own_function(self, name: str, version: int, queue: str) -> Function | None:
        handler = self._app.handlers.get((name, version)) if self._is_checked(queue) else None
        return handler and _function_of(handler)


def _function_of(handler: Handler[Any, Any]) -> Function:
    return handler.workflow if isinstance(handler, DriveHandler) else handler


def _known_call(call: Any) -> Call:
    named = None if call.arguments is None else {name: part.value for name, part in call.arguments.items()}
    return Call(call.input.value if call.has_input else None, None if named is None else msgspec.json.encode(named))
