"""A task calls its handler as a direct call would, whatever kind of callable it is and however it ends."""

import asyncio
import functools
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

import pytest
import sniffio
import trio

from orbit.testing import Harness
from orbit_sdk import App, Permanent, Retry, TaskFailed, Uncertain, Worker, current_task
from orbit_sdk.codec import EncodeError
from tests.values import deferred
from tests.values.running import run


@dataclass
class Order:
    cents: int


def price(order: Order, rate: int = 1) -> Order:
    return Order(order.cents * rate)


async def price_later(order: Order, rate: int = 1) -> Order:
    await (trio if sniffio.current_async_library() == "trio" else asyncio).sleep(0)
    return Order(order.cents * rate * current_task().generation)


def rate_first(rate: int, order: Order) -> Order:
    return price(order, rate)


class Till:
    def __call__(self, order: "Order") -> "Order":
        return price(order)

    async def ring(self, order: Order) -> Order:
        return await price_later(order)


class AsyncTill:
    __call__ = Till.ring


def passing_on(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@functools.wraps(rate_first)
def supplying_the_rate(order):
    return rate_first(1, order)


@functools.wraps(price_later)
def running_its_own_loop(order):
    return asyncio.run(price_later(order))


def calling_async(order: Order) -> Order:
    return price_later(order)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize(
    "function",
    [
        functools.partial(price, rate=1),
        functools.partial(price_later, rate=1),
        functools.partial(rate_first, 1),
        functools.partial(rate_first, rate=1),
        functools.partial(AsyncTill()),
        Till(),
        AsyncTill(),
        Till().ring,
        functools.wraps(price_later)(passing_on(price_later)),
        supplying_the_rate,
        running_its_own_loop,
        calling_async,
    ],
)
def test_any_callable_keeps_its_types(function, backend):
    assert run(function, Order(5), backend=backend) == Order(5)


@pytest.mark.parametrize("function", [price, price_later])
def test_a_decorator_without_wraps_still_gets_the_input_type(function):
    assert run(passing_on(function), Order(5)) == {"cents": 5}
    assert run(passing_on(lambda: 1)) == 1


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_an_awaitable_from_a_def_runs_on_the_handlers_loop_and_can_be_cancelled(backend):
    app, threads = App(backend), []
    app.resource(lambda: threads.append(threading.current_thread()))

    async def wait():
        threads.append(threading.current_thread())
        current_task().cancel()
        await (trio if backend == "trio" else asyncio).sleep(60)

    handler = app.task(lambda: wait(), name="waits")
    with Harness(app) as orbit:
        task = orbit.client.submit(handler)
        orbit.run_until_idle()
        assert task.get().error.code == "INTERRUPTED"
    assert threads[0] is threads[1]


def test_an_omitted_input_is_the_parameters_default():
    unset = object()

    def limit(count: int = 5) -> int:
        return count

    def optional(count: int | None = 5) -> int | None:
        return count

    assert run(limit) == run(limit, by_name=True) == run(optional) == run(lambda count=5: count) == 5
    assert run(optional, None) is None
    assert run(lambda value=unset: value is unset) is True
    for function, input in ((limit, [None]), (price, []), (lambda: 0, [5])):
        with pytest.raises(EncodeError):
            run(function, *input)


def test_names_for_type_checkers_and_names_further_down_are_found():
    invoice = deferred.Invoice(Decimal("1.10"), deferred.Payer(address={"town": "Ulm"}))
    with Harness(deferred.app) as orbit:
        assert orbit.client.submit(deferred.total, [Decimal("1.10"), Decimal(2)]).result() == Decimal("3.10")
        assert orbit.client.submit(deferred.later, invoice).result() == invoice
        assert orbit.client.submit(deferred.gives_missing, 1).result() == {"number": 1}


def test_an_input_type_that_exists_nowhere_stops_only_its_own_tasks():
    assert Worker(deferred.app, url="http://127.0.0.1:1", token="unused").queues == ("default",)
    with Harness(deferred.app) as orbit:
        with pytest.raises(EncodeError, match="'Missing' is not defined"):
            orbit.client.submit(deferred.takes_missing, {})
        with pytest.raises(TaskFailed, match="'Missing' is not defined"):
            orbit.client.submit("takes_missing", {}).result()


def test_a_local_class_may_be_named_by_a_string():
    @dataclass
    class Local:
        cents: int

    def echo(value: "Local") -> "list[Local]":
        return [value]

    assert run(echo, Local(5)) == [Local(5)]


@dataclass
class Connected:
    link: socket.socket


@pytest.mark.parametrize("place", ["value", "return"])
@pytest.mark.parametrize("annotation", [socket.socket, list[Connected], Callable[[], int], dict[tuple[int, int], int]])
def test_a_signature_that_cannot_work_is_refused_where_it_is_declared(place, annotation):
    def handler(value):
        pass

    handler.__annotations__ = {place: annotation}
    with pytest.raises(TypeError, match=r"of handler cannot be .* JSON"):
        App().task(handler)


class Declined(Exception):
    pass


async def fail(error):
    raise error


async def in_task_group(errors):
    async with asyncio.TaskGroup() as group:
        group.create_task(asyncio.sleep(60))
        for error in errors:
            group.create_task(fail(error))


async def in_nursery(errors):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.sleep, 60)
        for error in errors:
            nursery.start_soon(fail, error)


@pytest.mark.parametrize(("backend", "gather"), [("asyncio", in_task_group), ("trio", in_nursery)])
@pytest.mark.parametrize(
    ("errors", "safety", "state", "runs", "uncertain"),
    [
        ([Permanent("the cause")], "IDEMPOTENT", "FAILED", 1, False),
        ([ExceptionGroup("inner", [Declined("the cause")])], "RECONCILE_ONLY", "FAILED", 1, False),
        ([Permanent("the cause"), Retry()], "IDEMPOTENT", "FAILED", 1, False),
        ([TimeoutError(), Permanent("the cause")], "IDEMPOTENT", "FAILED", 1, True),
        ([Uncertain(), Permanent("the cause")], "RECONCILE_ONLY", "RECONCILING", 1, True),
        ([Retry("the cause")], "RECONCILE_ONLY", "RECONCILING", 1, True),
        ([Retry("the cause")], "IDEMPOTENT", "FAILED", 5, False),
        ([Retry(), Uncertain("the cause")], "IDEMPOTENT", "FAILED", 5, True),
    ],
)
def test_an_exception_group_ends_as_its_members_say(backend, gather, errors, safety, state, runs, uncertain):
    app = App(backend)
    handler = app.task(functools.partial(gather, errors), safety=safety, fails_on=Declined)
    with Harness(app) as orbit:
        handle = orbit.client.submit(handler)
        orbit.advance(minutes=5)
        task, attempts = handle.get(), list(handle.attempts())
    assert (task.state, len(attempts), task.effect_uncertain) == (state, runs, uncertain)
    assert attempts[-1].error.message.startswith("the cause")
