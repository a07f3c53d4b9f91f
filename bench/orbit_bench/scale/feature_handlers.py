"""Handlers and workflows that each use one feature. They are apart so that other workers pay for none of it."""

from collections.abc import Iterator
from typing import Any

from orbit_sdk import App, Run, current_task

APP, WRAPPED_APP, ISOLATED_APP = (f"{__name__}:{name}" for name in ("app", "wrapped", "isolated"))

app, wrapped, isolated = (App(safety="IDEMPOTENT") for _ in range(3))


@wrapped.middleware
def passing(task: Any) -> Iterator[None]:
    yield


@wrapped.task
async def echo_wrapped(value: Any) -> Any:
    return value


@isolated.task(isolated=True)
def echo_isolated(value: Any) -> Any:
    return value


@app.task
async def add(first: int, second: int, *, third: int) -> int:
    return first + second + third


@app.task
async def noting(value: Any) -> Any:
    await current_task().note_async(value)
    return value


@app.task
async def emitting(count: int) -> None:
    for number in range(count):
        current_task().emit(number)


@app.task
async def increment(number: int) -> int:
    return number + 1


@app.workflow
async def counting(run: Run, steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await run.step(increment, number)
    return number


@app.workflow
async def signalled(run: Run) -> int:
    return await run.signal("go", int)


@app.workflow
async def answering(run: Run) -> None:
    while True:
        request = await run.request("echo", int)
        request.reply(request.payload)
