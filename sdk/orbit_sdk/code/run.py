"""What a workflow's function is given, and all that it may do besides compute."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Coroutine, Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache, partial
from random import Random
from typing import TYPE_CHECKING, Any, Generic, NoReturn, ParamSpec, overload
from uuid import UUID

from msgspec import Raw

from orbit_sdk import codec
from orbit_sdk.client import requests
from orbit_sdk.client.kinds import TASKS, WORKFLOWS, Kind
from orbit_sdk.code import fingerprints, lines
from orbit_sdk.code.open_call import OpenCall
from orbit_sdk.code.unawaited import Unawaited
from orbit_sdk.codec.annotations import by_annotation
from orbit_sdk.codec.reading import obstacle
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.errors import NotFound, OutcomeError, from_api_error
from orbit_sdk.flow import Workflow
from orbit_sdk.flow.builder.arguments import extra_task
from orbit_sdk.functions import Starter, Submitter
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.handlers.parameters import Call
from orbit_sdk.wire import code as wire
from orbit_sdk.wire.code import Answer, Began, CallKind, Delivered, Issued
from orbit_sdk.wire.common import ABSENT, MAX_VALUE_BYTES, ApiError
from orbit_sdk.wire.workflows import SendSignal

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from orbit_sdk.code.execution import (
        Execution,  # It brings asyncio, which a program that only submits need not load.
    )

    T = TypeVar("T", default=Any)
else:
    from typing import TypeVar

    T = TypeVar("T")

P = ParamSpec("P")
Waiting = Coroutine[Any, Any, T]
Key = str | int | UUID

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_is_id = re.compile("[0-9a-f]{32}").fullmatch


class Request(Generic[T]):
    """A signal whose sender waits. The first answer counts."""

    def __init__(self, execution: Execution, id: str, payload: T) -> None:
        self.id, self.payload, self._execution = id, payload, execution

    def reply(self, value: object = None) -> None:
        self._execution.output(Answer(self.id, _storable(value)))

    def refuse(self, message: str) -> None:
        """The sender gets `RequestRefused`."""
        self._execution.output(Answer(self.id, refusal=lines.storable_text(str(message))[:4096] or "it was refused"))


class Run:
    """Its values are the same on every replay. A call's arguments are read when it is made, before it is awaited."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self.id = execution.id

    def now(self) -> datetime:
        """When the last thing that the code waited for happened."""
        return _EPOCH + self._execution.now * _MICROSECOND

    def uuid(self) -> UUID:
        return UUID(int=self._ids.getrandbits(128), version=4)

    @cached_property
    def random(self) -> Random:
        return Random(f"random {self.id} {self._execution.began.run}")

    @cached_property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """Silent in a replay."""
        return _Log(self._execution)

    def changed(self, name: str) -> bool:
        """True, except for an instance that had passed this point before the call was added."""
        return self._execution.changed(name)

    @property
    def restart_due(self) -> bool:
        return self._execution.count >= wire.RESTART_DUE_CALLS or self._execution.size >= wire.RESTART_DUE_BYTES

    def set_state(self, value: object) -> None:
        """Publishes a value for `handle.state()`."""
        if not self._execution.loop.has_stopped:
            self._execution.state = _storable(value)

    def emit(self, value: object) -> None:
        """Appends to the instance's stream."""
        if not self._execution.is_replaying:
            self._execution.output(_storable(value))

    def step(self, handler: Submitter[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Waiting[T]:
        """Runs a handler, or one with `options`, as a task. Gives its result, or raises `TaskFailed`."""
        target, call, key, options = _request_of(handler, Handler, args, kwargs)
        undo = options.get("compensate")
        queue = self._execution.workflow.queue_id
        prefix = (
            requests.task_prefix(target, queue, _without(options, "compensate"))
            if options
            else _prefix(target, queue, target.policy)
        )
        request = _joined(prefix, call, key)
        is_safe = target.policy.safety == "IDEMPOTENT" and options.get("safety") != "RECONCILE_ONLY"
        fields = {
            "request": request,
            "schema": _schema(target.result_type),
            "undo": undo and extra_task(undo, {"queue": options.get("queue") or target.queue_id or queue}),
        }
        read = partial(_outcome, TASKS, target.result_type)
        fingerprint = fingerprints.of_call(call, target.parameters, args, kwargs)
        return self._call("TASK", target.name, fingerprint, fields, read, aliases=target.aliases, is_unsafe=not is_safe)

    def child(self, workflow: Starter[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Waiting[T]:
        """Runs a workflow that pause and cancel reach. Gives its result, or raises `WorkflowFailed`."""
        return self._start("CALL", workflow, args, kwargs)

    def start(self, workflow: Starter[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Waiting[str]:
        """Starts an independent instance, and gives its id."""
        return self._start("START", workflow, args, kwargs)

    @overload
    def signal(
        self,
        name: str,
        type: type[T],
        *,
        key: Key | None = None,
        timeout: Duration | None = None,
        until: datetime | None = None,
    ) -> Waiting[T]: ...
    @overload
    def signal(
        self,
        name: str,
        type: object = Any,
        *,
        key: Key | None = None,
        timeout: Duration | None = None,
        until: datetime | None = None,
    ) -> Waiting[Any]: ...
    def signal(
        self,
        name: str,
        type: object = Any,
        *,
        key: Key | None = None,
        timeout: Duration | None = None,
        until: datetime | None = None,
    ) -> Waiting[Any]:
        """The payload of the oldest unread signal with this name and correlation key, or `TimeoutError`."""
        _check_type(type)
        return self._wait_for(name, type, key, timeout, until, False, lambda news: codec.decode(news.value, type))

    @overload
    def request(
        self,
        name: str,
        type: type[T],
        *,
        key: Key | None = None,
        timeout: Duration | None = None,
        until: datetime | None = None,
    ) -> Waiting[Request[T]]: ...
    @overload
    def request(
        self,
        name: str,
        type: object = Any,
        *,
        key: Key | None = None,
        timeout: Duration | None = None,
        until: datetime | None = None,
    ) -> Waiting[Request[Any]]: ...
    def request(
        self,
        name: str,
        type: object = Any,
        *,
        key: Key | None = None,
        timeout: Duration | None = None,
        until: datetime | None = None,
    ) -> Waiting[Any]:
        """`signal` for one whose sender waits for an answer."""
        _check_type(type)

        def read(news: Delivered) -> Request[Any]:
            return Request(self._execution, news.id or "", codec.decode(news.value, type))

        return self._wait_for(name, type, key, timeout, until, True, read)

    def send(self, workflow_id: str, name: str, payload: object = None, *, key: Key | None = None) -> Waiting[None]:
        """Signals another instance, once. Raises `NotFound`, or `Conflict` if that can never read it."""
        if not isinstance(workflow_id, str):
            raise TypeError(f"run.send takes the id of a workflow, which is text, not {type(workflow_id).__name__}")
        if not _is_id(workflow_id):  # It may come from outside, so the code must be able to catch this.
            raise NotFound(f"there is no workflow {workflow_id[:64]!r}: an id is 32 hex digits")
        signal = SendSignal(name, _storable(payload), None if key is None else str(key))
        fingerprint = f"payload={fingerprints.of_value(signal.payload, payload)} to={workflow_id}/{_digest(key)}"
        return self._call(
            "SEND",
            name,
            fingerprint,
            {"request": Raw(codec.encode(signal)), "key": workflow_id},
            _errand,
            is_unsafe=True,
        )

    def restart(self, /, *args: object, **kwargs: object) -> Waiting[NoReturn]:
        """Begins again on the newest version, with these arguments and an empty history."""
        input, arguments = requests.encode_call(self._execution.workflow, args, kwargs)
        began = Began(0, Raw(input) if input else ABSENT, Raw(arguments) if arguments else ABSENT)
        return self._to_await(self._restart(began), "restart", lines.current_line())

    async def _restart(self, began: Began) -> NoReturn:
        self._execution.end(began)
        while True:
            await self._execution.loop.create_future()

    @cached_property
    def _ids(self) -> Random:
        return Random(f"uuid {self.id} {self._execution.began.run}")

    def _start(
        self, kind: CallKind, workflow: object, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> Waiting[Any]:
        target, call, key, options = _request_of(workflow, Workflow, args, kwargs)
        undo = options.get("compensate")
        if (key if kind == "CALL" else undo) is not None:
            raise TypeError("A child takes no idempotency_key, and an independent instance takes no compensate")
        request = _joined(requests.workflow_prefix(target.name, _without(options, "compensate")), call, key)
        fields = {"request": request, "undo": undo and extra_task(undo, {"queue": self._execution.workflow.queue_id})}
        fields["schema"] = _schema(target.result_type) if kind == "CALL" else ABSENT
        read = partial(_outcome, WORKFLOWS, target.result_type) if kind == "CALL" else _errand
        fingerprint, child = (
            fingerprints.of_call(call, target.parameters, args, kwargs),
            None if options.get("version") else target,
        )
        return self._call(kind, target.name, fingerprint, fields, read, is_unsafe=True, child=child)

    def _wait_for(
        self,
        name: str,
        type: object,
        key: Key | None,
        timeout: Duration | None,
        until: datetime | None,
        answers: bool,
        read: Callable[[Delivered], object],
    ) -> Waiting[Any]:
        if not isinstance(name, str) or not name:
            raise TypeError(f"A signal's name is text, not {name!r}")
        if until is not None and (timeout is not None or until.utcoffset() is None):
            raise TypeError("Give a timeout, or until with a time zone, and not both")
        now, due_at = self._execution.now, None
        if key == "":
            raise ValueError("A signal's key cannot be empty: give None to take a signal with any key")
        if timeout is not None and timeout < (timedelta() if isinstance(timeout, timedelta) else 0):  # type: ignore[operator]
            timeout = 0  # As in asyncio, since `deadline - run.now()` may have passed.
        if timeout is not None or until is not None:
            due_at = now + to_ms(timeout or 0, "timeout") * 1000 if until is None else (until - _EPOCH) // _MICROSECOND
            due_at = min(max(due_at, now), wire.LATEST)

        def read_or_time_out(news: Delivered) -> object:
            return read(news) if news.state == "SUCCEEDED" else _Raise(TimeoutError(f"No signal {name!r} came in time"))

        fingerprint = f"key={_digest(key)}" + ("" if due_at is None else f" seconds={(due_at - now) / 1e6:.3f}")
        fields = {"due_at": due_at, "key": None if key is None else str(key), "answers": answers}
        return self._call("SIGNAL", name, fingerprint, {**fields, "schema": _schema(type)}, read_or_time_out)

    def _call(
        self,
        kind: CallKind,
        name: str,
        fingerprint: str,
        fields: dict[str, Any],
        read: Callable[[Delivered], object],
        **more: Any,
    ) -> Waiting[Any]:
        line = lines.current_line()
        waiting = self._wait(
            partial(Issued, kind=kind, name=name, fingerprint=fingerprint, line=line, **fields), read, more
        )
        return self._to_await(waiting, name, line)

    def _to_await(self, waiting: Waiting[T], name: str, line: str) -> Waiting[T]:
        self._execution.made.append((waiting, name, line))
        return Unawaited(waiting, name, self._execution.refuse)

    async def _wait(
        self, issued: Callable[[int], Issued], read: Callable[[Delivered], object], more: dict[str, Any]
    ) -> Any:
        execution = self._execution
        future = execution.loop.create_future()
        call = execution.by_future[future] = OpenCall(issued(execution.count + 1), read, future.set_result, **more)
        execution.issue(call)
        try:
            outcome = await future
        except BaseException:
            execution.drop(call)
            raise
        finally:
            execution.by_future.pop(future, None)
        if type(outcome) is _Raise:
            raise outcome.error
        return outcome


class _Raise:
    def __init__(self, error: Exception) -> None:
        self.error = error


class _Log(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, execution: Execution) -> None:
        super().__init__(logging.getLogger(execution.workflow.function.__module__), {"workflow_id": execution.id})
        self._execution = execution

    def isEnabledFor(self, level: int) -> bool:
        return not (self._execution.is_replaying or self._execution.loop.has_stopped) and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> Any:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **(kwargs.get("extra") or {})}}


def _request_of(
    sender: Any, kind: type, args: tuple[object, ...], kwargs: Mapping[str, object]
) -> tuple[Any, Call, str | None, Mapping[str, Any]]:
    if not isinstance(getattr(sender, "_bound_target", None) or sender, kind):
        raise TypeError(
            f"{sender!r} is not a {kind.__name__.lower()}: run.step takes an @app.task, and run.child an @app.workflow"
        )
    target, call, key, options = sender._request(args, kwargs)
    if (size := len(call.input or b"") + len(call.arguments or b"")) > MAX_VALUE_BYTES:
        raise codec.EncodeError(f"{target.name} is given {size:,} bytes of JSON, over 1 MiB: pass a reference instead")
    return target, call, key, options


@lru_cache(maxsize=1024)
def _prefix(handler: Handler[Any, Any], queue: str, policy: object) -> bytes:
    """Most steps have no options. The policy is an argument because a reconciler may change it."""
    return requests.task_prefix(handler, queue, {})


def _joined(prefix: bytes, call: Call, key: str | None) -> Raw:
    return Raw(requests.complete(prefix, call, key))


def _without(options: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return {option: value for option, value in options.items() if option != name} if name in options else options


def _outcome(kind: Kind, result_type: Any, news: Delivered) -> object:
    if news.state == "SUCCEEDED":
        return codec.decode(news.value, result_type)
    return _Raise(kind.errors.get(news.state, OutcomeError)(news.id or "", news.error, news.uncertain))


def _errand(news: Delivered) -> object:
    if news.error is None:
        return codec.decode(news.value)
    return _Raise(from_api_error(ApiError(news.error.code, news.error.message, "")))  # type: ignore[arg-type]


@by_annotation
def _check_type(annotation: object) -> None:
    """Every signal would be rejected, and so lost."""
    if isinstance(annotation, int | float | timedelta | datetime):
        raise TypeError(f"{annotation!r} is not a payload's type: give a time as `timeout=` or `until=`")
    if reason := obstacle(annotation):
        raise TypeError(f"The payload cannot be read from JSON: {reason}")


def _schema(annotation: object) -> Raw:
    schema = codec.codec_for(annotation).known_schema
    return Raw(schema) if 0 < len(schema) <= wire.MAX_SCHEMA_BYTES else ABSENT


def _storable(value: object) -> Raw:
    return Raw(codec.encode_storable(value, MAX_VALUE_BYTES))


def _digest(key: Key | None) -> str:
    return "none" if key is None else fingerprints.of_value(codec.encode(str(key)))
