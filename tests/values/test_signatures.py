"""Handlers and workflows take any signature, and are submitted with it."""

import asyncio
import functools
import logging
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import NotRequired, TypedDict, Unpack

import pytest

from orbit.testing import Harness
from orbit_sdk import (
    App,
    Applied,
    BuildError,
    Compensation,
    Conflict,
    InvalidArgument,
    TaskFailed,
    Uncertain,
    WorkflowFailed,
)
from orbit_sdk.codec import EncodeError


@dataclass
class Address:
    city: str


def several(to: str, cents: Decimal, /, on: date | None = None, *, address: Address | None = None, n: int = 3):
    return repr((to, cents, on, address, n))


def optional_first(limit: int | None = 5, other: int = 0):
    return repr((limit, other))


def only_keywords(*, a: int = 1, b: Decimal = Decimal(2)):
    return repr((a, b))


def rest(*amounts: Decimal, **days: date):
    return repr((amounts, days))


def rest_after(first: int = 1, second: int = 2, *more: Address):
    return repr((first, second, more))


def clashing(self: int, cursor: str, input: int, arguments: int, queue: str):
    return repr((self, cursor, input, arguments, queue))


def with_logger(value: int, log: logging.Logger = logging.getLogger("x")):  # noqa: B008
    return repr((value, log.name))


def nothing():
    return "()"


def none_by_default(limit: int = None, since: date = None):  # noqa: RUF013
    return repr((limit, since))


class Filters(TypedDict):
    since: date
    least: NotRequired[Decimal]


def unpacked(shop: int, **filters: Unpack[Filters]):
    return repr((shop, filters))


def in_language(function):
    @functools.wraps(function)
    def wrapper(*args, language="en", **kwargs):
        return f"{language} {function(*args, **kwargs)}"

    return wrapper


@in_language
def translated(amount: Decimal, **days: date):
    return repr((amount, days))


DAY = date(2030, 1, 2)
CALLS = [
    (several, ("a", Decimal("1.10")), {}),
    (several, ("a", Decimal("1.10"), DAY), {"address": Address("Oulu")}),
    (several, ("a", Decimal("1.10")), {"n": 0, "on": DAY}),
    (optional_first, (), {}),
    (optional_first, (None,), {}),
    (optional_first, (None, 1), {}),
    (optional_first, (), {"other": 1}),
    (optional_first, (), {"limit": 7}),
    (only_keywords, (), {}),
    (only_keywords, (), {"b": Decimal("0.5")}),
    (only_keywords, (), {"a": 9}),
    (rest, (), {}),
    (rest, (Decimal(1),), {}),
    (rest, (Decimal(1), Decimal(2)), {"due": DAY}),
    (rest, (), {"due": DAY}),
    (rest_after, (3, 4, Address("a"), Address("b")), {}),
    (rest_after, (), {"second": 5}),
    (clashing, (), {"self": 1, "cursor": "c", "input": 2, "arguments": 3, "queue": "q"}),
    (with_logger, (1,), {}),
    (nothing, (), {}),
    (none_by_default, (None,), {}),
    (none_by_default, (None, None), {}),
    (none_by_default, (None, DAY), {}),
    (none_by_default, (1,), {"since": None}),
    (unpacked, (1,), {"since": DAY, "least": Decimal(2)}),
    (translated, (Decimal(1),), {}),
    (translated, (Decimal(1),), {"language": "fi", "due": DAY}),
]


@pytest.fixture
def app():
    return App()


@pytest.fixture
def orbit(app):
    """Made on first use, since it takes the handlers that the app has then."""
    made = []
    yield lambda: made[0] if made else made.append(Harness(app)) or made[0]
    for harness in made:
        harness.close()


def test_a_task_gets_what_a_direct_call_would(app, orbit):
    handlers = {function: app.task(function) for function in {function for function, _, _ in CALLS}}
    orbit()
    for function, args, kwargs in CALLS:
        expected = function(*args, **kwargs)
        assert handlers[function].submit(*args, **kwargs).result() == expected
        assert handlers[function](*args, **kwargs) == expected


def test_a_wrong_call_raises_and_sends_nothing(app, orbit):
    send = app.task(several)
    client = orbit().client
    for args, kwargs, complaint in [
        (("a",), {}, "missing a required .*'cents'"),
        (("a", Decimal(1)), {"adress": None}, "unexpected keyword argument 'adress'"),
        (("a", Decimal(1), None, None), {}, "too many"),
        (("a", Decimal(1)), {"n": "3"}, r"several cannot be given .* at `\$.n`"),
        ((1, Decimal(1)), {}, "several cannot be given"),
    ]:
        with pytest.raises(TypeError, match=complaint):
            send.submit(*args, **kwargs)
    with pytest.raises(TypeError, match="needs cents"):
        client.submit(send, "a")
    with pytest.raises(TypeError, match="no option 'countdown'"):
        send.options(countdown=3)
    assert list(client.list_tasks()) == []


def test_on_the_wire_the_first_parameter_is_the_input(app, orbit):
    send = app.task(several)
    orbit()
    task = send.submit("a", Decimal("1.10"), n=4).get()
    assert (bytes(task.input), bytes(task.arguments)) == (b'"a"', b'{"cents":"1.10","n":4}')


def test_a_task_by_name_gives_parameters_by_name(app, orbit):
    app.task(several), app.task(optional_first)
    submit = orbit().client.submit
    assert submit("several", arguments={"to": "a", "cents": "2"}).result() == several("a", Decimal(2))
    assert submit("optional_first", arguments={"other": 1}).result() == "(5, 1)"
    assert submit("optional_first", None, arguments={"other": 1}).result() == "(None, 1)"
    for arguments, complaint in [
        ({}, "needs `cents`"),
        ({"cents": "2", "typo": 1}, "no parameter 'typo'"),
        ({"cents": "2", "to": "b"}, "given twice"),
        ({"cents": []}, "`cents`"),
    ]:
        with pytest.raises(TaskFailed, match=complaint):
            submit("several", "a", arguments=arguments).result()


def test_a_queued_task_outlives_a_new_optional_parameter(app, orbit):
    old = App().task(lambda to, subject: None, name="send")
    old_keywords = App().task(lambda *, a=1: None, name="keywords")
    app.task(lambda to, cc=None, subject="": [to, cc, subject], name="send")
    app.task(lambda *, b=2, a=1: [a, b], name="keywords")
    orbit()
    assert old.submit("a", "hello").result() == ["a", None, "hello"]
    assert old_keywords.submit(a=7).result() == [7, 2]


def test_a_reconciler_takes_any_of_the_parameters(app, orbit):
    @app.task
    def charge(order: int, cents: Decimal, currency: str = "EUR", note: str = "") -> str:
        raise Uncertain

    with pytest.raises(TypeError, match="parameter amount, which charge lacks"):
        charge.reconciler(lambda order, amount: None)

    @charge.reconciler(after=1)
    def find(order_id: int, currency: str, cents: Decimal):
        return Applied(repr((order_id, cents, currency)))

    harness, task = orbit(), charge.submit(1, Decimal("2.50"), note="x")
    harness.advance(seconds=5)
    assert task.result() == repr((1, Decimal("2.50"), "EUR"))


def pay(cents: int = 5, fee: Decimal = Decimal(1), *more: date, currency: str = "EUR"):
    raise Uncertain


def with_other_defaults(cents: int = 9, currency: str = "USD"):
    return Applied(repr((cents, currency)))


def with_no_default(cents: int):
    return Applied(repr(cents))


def with_keywords(**values):
    return Applied(repr(sorted(values.items())))


@pytest.mark.parametrize(
    ("reconciler", "args", "seen"),
    [
        (with_other_defaults, (), (5, "EUR")),
        (with_other_defaults, (1, Decimal(2)), (1, "EUR")),
        (with_no_default, (), 5),
        (lambda fee, cents: Applied(repr((fee, cents))), (1, Decimal("2.50")), (Decimal("2.50"), 1)),
        (with_keywords, (), [("cents", 5), ("currency", "EUR"), ("fee", Decimal(1))]),
        (
            with_keywords,
            (1, Decimal(2), DAY),
            [("cents", 1), ("currency", "EUR"), ("fee", Decimal(2)), ("more", (DAY,))],
        ),
    ],
)
def test_a_reconciler_sees_the_values_that_its_handler_had(app, orbit, reconciler, args, seen):
    charge = app.task(pay)
    charge.reconciler(reconciler, after=1)
    harness, task = orbit(), charge.submit(*args)
    harness.advance(seconds=5)
    assert task.result() == repr(seen)


def test_a_reconciler_does_not_get_the_input_in_place_of_another_value(app, orbit):
    with pytest.raises(TypeError, match="parameter fees, which pay lacks"):
        app.task(pay).reconciler(lambda fees, cents: None)

    @app.task
    def charge(**fields):
        raise Uncertain

    charge.reconciler(lambda reference: Applied(reference), after=1)
    harness, task = orbit(), charge.submit(reference="r1", cents=5)
    harness.advance(seconds=5)
    assert task.result() == "r1"


def test_unpacked_keywords_are_checked(app):
    with pytest.raises(TypeError, match="no parameter 'until'; it takes shop, since, least"):
        app.task(unpacked).submit(1, until=DAY)


def test_options_and_keys(app, orbit):
    send = app.task(optional_first, priority="HIGH")
    harness, later = orbit(), send.options(delay=60).options(idempotency_key="k")
    task = later.submit(1, other=2)
    assert later.submit(other=2, limit=1).id == task.id
    with pytest.raises(Conflict):
        later.submit(1, other=3)
    assert (task.get().available_at - harness.now).total_seconds() == pytest.approx(60, abs=1)
    assert (task.get().priority_level, send.options(priority="LOW").submit().get().priority_level) == ("HIGH", "LOW")
    assert send.submit().get().idempotency_key != "k"


def test_async_submits_and_large_arguments(app, orbit):
    join = app.task(lambda a, b: len(a + b), name="join")
    orbit()

    async def main():
        return await (await join.submit_async("a" * 5000, "b" * 5000)).result()

    assert asyncio.run(main()) == 10_000
    task = join.submit("a", "b" * 5000)
    assert (task.result(), orbit().client.task(task.retry().id).result()) == (5001, 5001)


def test_stubs_see_the_arguments(app, orbit):
    send = app.task(optional_first)
    calls = orbit().stub(send, lambda limit=0, other=0: f"stub {limit} {other}")
    assert [send.submit(1).result(), send.submit(1, other=2).result()] == ["stub 1 0", "stub 1 2"]
    assert calls == orbit().submitted(send) == [1, {"limit": 1, "other": 2}]


def test_a_stub_may_have_its_handlers_signature(app, orbit):
    def only_extra(**days: date):
        return repr(days)

    def by_keyword(*, day: date):
        return repr(day)

    calls = [*CALLS, (only_extra, (), {"due": DAY}), (only_extra, (), {}), (by_keyword, (), {"day": DAY})]
    handlers = {function: app.task(function) for function in {function for function, _, _ in calls}}
    for function, args, kwargs in calls:
        seen = orbit().stub(handlers[function], function)
        assert handlers[function].submit(*args, **kwargs).result() == function(*args, **kwargs)
        assert len(seen) == 1


def test_a_schedule_gives_arguments(app, orbit):
    report = app.task(optional_first)
    orbit().client.put_schedule("nightly", report, every=60, arguments={"other": 3})
    orbit().advance(seconds=60)
    [task] = orbit().client.list_tasks()
    assert bytes(task.result) == b'"(5, 3)"'
    with pytest.raises(TypeError, match="needs cents"):
        orbit().client.put_schedule("bad", App().task(several), every=60)


def test_a_tick_does_not_replace_a_default_that_is_no_tick(app, orbit):
    cleanup = app.task(lambda days=30: days, name="cleanup")
    sync = app.task(lambda *, dry_run=False: dry_run, name="sync")
    report = app.task(lambda tick=None: tick["schedule"], name="report")
    flow = app.workflow(lambda w, days=7: days, name="flow")
    client = orbit().client
    for target in (cleanup, sync, report, flow):
        client.put_schedule(target.name, target, every=60)
    orbit().advance(seconds=60)
    results = {task.handler: bytes(task.result) for task in client.list_tasks()}
    assert results == {"cleanup": b"30", "sync": b"false", "report": b'"report"'}
    assert [client.workflow(each.id).result() for each in client.list_workflows()] == [7]


def test_a_workflow_takes_and_passes_arguments(app, orbit):
    send, undone = app.task(several), []

    @app.task
    def undo(step: Compensation[str, str]):
        undone.append((step.input, step.arguments))

    @app.workflow
    def child(w, limit: int | None = 5, *, n: int = 8):
        return [limit, n]

    @app.workflow
    def order(w, to: str, cents: Decimal, fail: bool = False, *, n: int = 4):
        sent = w.task("send", send, to, arguments={"cents": cents, "n": n}, compensate=undo)
        with w.when(fail):
            w.fail("stop")
        each = w.map("each", child, [1, 2], arguments=lambda item: {"n": item})
        return [sent, w.call("none", child, None), w.call("default", child, arguments={"n": n}), each]

    client = orbit().client
    expected = [several("a", Decimal(2), n=4), [None, 8], [5, 4], [[1, 1], [2, 2]]]
    assert order.start("a", Decimal(2)).result() == expected
    assert client.start("order", arguments={"to": "a", "cents": "2"}).result() == expected
    assert (client.start("child").result(), child.start(None).result()) == ([5, 8], [None, 8])
    with pytest.raises(WorkflowFailed):
        order.options(business_key="b").start("a", Decimal(2), True, n=1).result()
    assert undone == [("a", {"cents": "2", "n": 1})]
    assert orbit().started(order)[0] == {"to": "a", "cents": Decimal(2)}

    for arguments, complaint in [({}, "needs cents"), ({"cents": "1", "typo": 1}, "no parameter 'typo'")]:
        with pytest.raises(InvalidArgument, match=complaint):
            client.start("order", "a", arguments=arguments)
    with pytest.raises(EncodeError):
        order.start("a", Decimal(2), n="4")
    keyed = client.start("child", idempotency_key="k")
    assert client.start("child", idempotency_key="k").id == keyed.id
    with pytest.raises(Conflict):
        client.start("child", None, idempotency_key="k")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({}, "needs cents"),
        ({"cents": Decimal(1), "typo": 1}, "no parameter 'typo'"),
        ({"cents": []}, "cannot be given"),
    ],
)
def test_the_builder_checks_arguments(app, arguments, complaint):
    send = app.task(several)
    with pytest.raises(BuildError, match=complaint):
        app.workflow(lambda w: w.task("send", send, "a", arguments=arguments), name="w").definition()
