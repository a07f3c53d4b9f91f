"""What a call of `Run` gives before it is awaited."""

from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any, NoReturn


class Unawaited(Coroutine[Any, Any, Any]):
    """A coroutine that cannot pass for its result. A plain one is true, so a forgotten `await` would approve."""

    __slots__ = ("__weakref__", "_call", "_coroutine", "_refuse")

    def __init__(self, coroutine: Coroutine[Any, Any, Any], call: str, refuse: Callable[[str], NoReturn]) -> None:
        self._coroutine, self._call, self._refuse = coroutine, call, refuse

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)

    def __hash__(self) -> int:
        return hash(self._coroutine)

    def __eq__(self, other: object) -> bool:
        return self is other if other is None or isinstance(other, Awaitable) else self._refuse_use()

    def __bool__(self) -> bool:
        self._refuse_use()

    def _refuse_use(self) -> NoReturn:
        self._refuse(f"The call of {self._call!r} is used as if it were its result: put `await` before it")
