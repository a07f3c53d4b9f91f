"""`arguments` over HTTP and the worker protocol."""

from msgspec.structs import replace

from tests.tasks.helpers import body, flush, refusal, submit


def test_arguments_are_kept_and_granted(engine):
    small, large = submit(engine, input=1, arguments={"b": 2}), submit(engine, arguments={"b": "x" * 5000})
    flush(engine)
    engine.restart()
    first, second = (attempt.grant for attempt in engine.worker("job").running)
    assert (bytes(first.input), first.has_input, bytes(first.arguments)) == (b"1", True, b'{"b":2}')
    assert (second.has_input, len(second.arguments)) == (False, 5008)
    assert (small["input"], small["arguments"], large["input"]) == (1, {"b": 2}, None)
    assert submit(engine, input=1)["arguments"] == {}


def test_bad_arguments_are_refused(fast_engine):
    def answer(**fields):
        return refusal(fast_engine.request("POST", "/v1/tasks", body(**fields)))

    assert answer(arguments=[1]) == (400, "INVALID_ARGUMENT")
    assert answer(input="x" * 600_000, arguments={"b": "x" * 600_000}) == (413, "TOO_LARGE")


def test_a_worker_that_would_drop_arguments_does_not_get_them(fast_engine):
    old = fast_engine.worker("job")
    old.protocol.hello = replace(old.protocol.hello, features=())
    old.disconnect()
    old.reconnect()
    named, plain = submit(fast_engine, arguments={"b": 2}), submit(fast_engine, input=1, arguments={})
    assert [attempt.task_id for attempt in old.running] == [plain.id]
    assert "upgrade" in named.causes()["NO_WORKER"]["fix"]
    assert [attempt.task_id for attempt in fast_engine.worker("job").running] == [named.id]
