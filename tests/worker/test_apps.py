"""An app's defaults, included apps, middleware, and what is logged."""

import logging

import pytest

from orbit.testing import Harness
from orbit_sdk import App, Applied, Permanent, Retry, Uncertain, current_task


def ended(handler, *args):
    """Under an open harness."""
    task = handler.submit(*args)
    try:
        return task.result()
    except Exception:
        return task.get().state, task.get().attempt_count


def raising(error):
    def handler():
        raise error

    return handler


def test_defaults_and_what_replaces_them():
    app = App(safety="IDEMPOTENT", max_attempts=2, fails_on=LookupError, retry_on=OSError, queue="mail", priority="LOW")
    cases = [
        (ValueError(), {}, ("FAILED", 2)),
        (KeyError(), {}, ("FAILED", 1)),
        (ValueError(), {"safety": "RECONCILE_ONLY"}, ("RECONCILING", 1)),
        (OSError(), {"safety": "RECONCILE_ONLY", "max_attempts": 3}, ("FAILED", 3)),
        (KeyError(), {"retry_on": KeyError}, ("FAILED", 2)),
        (KeyError(), {"retry_on": LookupError}, ("FAILED", 2)),
        (KeyError(), {"retry_on": Exception}, ("FAILED", 1)),
        (Uncertain(), {"safety": "RECONCILE_ONLY", "retry_on": Exception}, ("RECONCILING", 1)),
        (ExceptionGroup("", [OSError()]), {"safety": "RECONCILE_ONLY"}, ("RECONCILING", 1)),
    ]
    handlers = [app.task(raising(error), name=str(n), **options) for n, (error, options, _) in enumerate(cases)]
    with Harness(app) as orbit:
        assert [ended(handler) for handler in handlers] == [ending for _, _, ending in cases]
        assert {(task.queue_id, task.priority_level) for task in orbit.client.list_tasks()} == {("mail", "LOW")}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"name": "x"}, "App has no option 'name'"),
        ({"safety": "SAFE"}, "safety"),
        ({"priority": "URGENT"}, "priority is LOW"),
        ({"fails_on": OSError, "retry_on": [OSError]}, "in both"),
    ],
)
def test_bad_defaults_are_refused_at_once(options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        App(**options)


def test_an_included_app_keeps_its_defaults_and_middleware():
    main, billing, seen = App(safety="IDEMPOTENT"), App(), []
    for name, app in (("main", main), ("billing", billing)):

        @app.middleware
        def record(task, name=name):
            seen.append((name, task.handler_name))
            yield

    main.include(billing)
    main.include(billing)
    ledger = billing.resource(lambda: "ledger")
    charge, mail = billing.task(lambda: ledger.get(), name="charge"), main.task(lambda: "sent", name="mail")
    with Harness(main):
        assert (ended(charge), ended(mail)) == ("ledger", "sent")
        assert charge.submit().get().policy.safety == "RECONCILE_ONLY"
    assert seen == [("main", "charge"), ("billing", "charge"), ("main", "mail")]
    with pytest.raises(ValueError, match="Two handlers are named 'mail'"):
        billing.task(lambda: None, name="mail")
    with pytest.raises(ValueError, match="cannot include itself"):
        billing.include(main)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_middleware_wraps_def_and_async_handlers_and_reconcilers(backend):
    app, seen = App(backend), []

    @app.middleware
    def outer(task):
        assert task is current_task()
        try:
            seen.append((task.is_reconciling, (yield)))
        except Uncertain:
            seen.append("swallowed")

    @app.task
    async def awaiting(value: int):
        return value

    blocking, doubtful = app.task(lambda: 2, name="blocking"), app.task(raising(Uncertain()))
    doubtful.reconciler(lambda: Applied(3), after=1)
    with Harness(app) as orbit:
        assert [ended(awaiting, 1), ended(blocking), ended(doubtful)] == [1, 2, ("RECONCILING", 1)]
        orbit.advance(seconds=2)
    assert seen == [(False, 1), (False, 2), "swallowed", (True, Applied(3))]


def before(error):
    def middleware(task):
        raise error
        yield

    return middleware


def after(error, chained=False):
    def middleware(task):
        try:
            yield
        except Exception as own:
            raise error from (own if chained else None)
        raise error

    return middleware


def never(task):
    return
    yield


def twice(task):
    yield
    yield


@pytest.mark.parametrize(
    ("middleware", "handler_raises", "ending", "calls"),
    [
        (before(ValueError()), None, ("FAILED", 2), 0),
        (before(Permanent()), None, ("FAILED", 1), 0),
        (never, None, ("FAILED", 2), 0),
        (twice, None, ("RECONCILING", 1), 1),
        (after(OSError()), None, ("RECONCILING", 1), 1),
        (after(KeyError()), None, ("RECONCILING", 1), 1),
        (after(OSError()), ValueError(), ("RECONCILING", 1), 1),
        (after(OSError()), Permanent(), ("FAILED", 1), 1),
        (after(Retry()), ValueError(), ("FAILED", 2), 2),
        (after(KeyError(), chained=True), ValueError(), ("FAILED", 1), 1),
    ],
)
def test_an_accident_in_middleware_never_repeats_or_denies_an_effect(middleware, handler_raises, ending, calls):
    app, effects = App(max_attempts=2, retry_on=OSError, fails_on=KeyError), []
    app.middleware(middleware)

    @app.task
    def charge():
        effects.append(1)
        if handler_raises:
            raise handler_raises

    with Harness(app):
        assert (ended(charge), len(effects)) == (ending, calls)


def test_middleware_is_a_plain_generator():
    async def awaiting(task):
        yield

    for function in (awaiting, lambda task: None):
        with pytest.raises(TypeError, match="plain `def` that takes the task and yields once"):
            App().middleware(function)


def test_each_failed_attempt_is_logged_once_and_only_a_real_failure_as_an_error(caplog):
    app = App(max_attempts=2)
    broken, busy = app.task(raising(ValueError("no")), name="broken"), app.task(raising(Retry()), name="busy")
    with Harness(app) as orbit, caplog.at_level(logging.INFO, "orbit.worker"):
        ended(broken), ended(busy)
        second, first = (task.id for task in orbit.client.list_tasks())
    records = [each for each in caplog.records if each.name == "orbit.worker"]
    assert [(each.levelname, each.task_id) for each in records] == [
        ("ERROR", first),
        ("INFO", second),
        ("ERROR", second),
    ]
    assert records[0].exc_info[0] is ValueError


def test_a_handler_lifts_its_apps_total_timeout():
    app = App(total_timeout=5)
    limited, free = app.task(lambda: 1, name="limited"), app.task(lambda: 1, name="free", total_timeout=None)
    with Harness(app):
        assert [each.submit().get().policy.total_timeout_ms for each in (limited, free)] == [5000, None]
