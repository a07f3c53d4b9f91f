"""A function that tasks call, with the name and policy that it was registered under."""

import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial, update_wrapper
from operator import attrgetter
from typing import Any, Generic, Self, TypeVar, overload

from orbit_sdk.building import current_checker
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.handlers.callees import Callee as Callee
from orbit_sdk.handlers.endings import Verdict
from orbit_sdk.handlers.policies import amend_policy
from orbit_sdk.wire.tasks import Policy

Input = TypeVar("Input")
Output = TypeVar("Output")
Reconciler = TypeVar("Reconciler", bound=Callable[..., Verdict[Any] | Awaitable[Verdict[Any]]])


class Handler(Generic[Input, Output]):
    """What `@app.task` returns. Calling it calls the function, here and now."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str,
        version: int = 1,
        aliases: tuple[str, ...] = (),
        policy: Policy = Policy(),  # noqa: B008 - frozen
        queue_id: str | None = None,
        fails_on: tuple[type[BaseException], ...] = (),
        isolated: bool = False,
    ) -> None:
        update_wrapper(self, function, updated=())
        self.callee = Callee(function)
        self.callee.check_result_type()
        self.reconcile_callee: Callee | None = None
        self.name = name
        self.version = version
        self.aliases = aliases
        self.policy = policy
        self.queue_id = queue_id
        self.fails_on = fails_on
        self.isolated = isolated

    @property
    def input_type(self) -> Any:
        return self.callee.input_type

    @property
    def result_type(self) -> Any:
        return self.callee.result_type

    def callee_for(self, reconcile: bool) -> Callee:
        return self.reconcile_callee if reconcile and self.reconcile_callee else self.callee

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if checker := current_checker.get():
            checker.refuse_handler_call(self.name)
        return self.callee.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Handler {self.name!r} version {self.version}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickles by name, as a function does. If the name is still the function's, the function is pickled."""
        name: str = getattr(self, "__qualname__", "")
        with suppress(KeyError, AttributeError):
            if attrgetter(name)(sys.modules[self.__module__]) is self:
                return name
        options = {key: getattr(self, key) for key in ("name", "version", "aliases", "policy", "queue_id", "fails_on")}
        return partial(Handler, **options, isolated=self.isolated), (self.callee.function,)

    def __copy__(self) -> Self:
        """`copy` would otherwise go by `__reduce__`, and give this very handler for a stub to alter."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @overload
    def reconciler(self, function: Reconciler, /) -> Reconciler: ...
    @overload
    def reconciler(self, /, *, after: Duration | None = None) -> Callable[[Reconciler], Reconciler]: ...
    def reconciler(self, function: Any = None, /, *, after: Duration | None = None) -> Any:
        """Registers the function that finds out what became of an uncertain attempt.

        It gets the task's input `after` the task became uncertain, and again at that interval while it cannot tell.
        """

        def register(function: Reconciler) -> Reconciler:
            if self.reconcile_callee is not None:
                raise ValueError(f"{self.name} already has the reconciler {self.reconcile_callee.label}")
            if after is not None:
                self.policy = amend_policy(self.policy, {"reconcile_after_ms": to_ms(after, "after")})
            self.reconcile_callee = Callee(function)
            return function

        return register if function is None else register(function)


class DefHandler(Handler[Input, Output]):
    """Tells type checkers what a direct call returns."""

    __call__: Callable[[Input], Output]


class AsyncHandler(Handler[Input, Output]):
    """Tells type checkers that a direct call must be awaited."""

    __call__: Callable[[Input], Coroutine[Any, Any, Output]]
