"""Handlers that end in each of the ways that bring someone to the console."""

import asyncio
from dataclasses import dataclass
from typing import Literal

from orbit_sdk import App, Flow, Permanent, Run, current_task

app = App()
seen = set()


@app.task
def echo(value):
    return value


@app.task
def charge(message):
    if current_task().generation == 1:
        raise TimeoutError(message)
    return "charged"


@app.task
def never_answers():
    current_task().note(f"reference {current_task().generation}")
    raise TimeoutError


@app.task
def refuse(message):
    raise Permanent(message)


@app.task
def refuse_once(key):
    if key not in seen:
        seen.add(key)
        raise Permanent("the printer is out of paper")
    return "printed"


@app.task
def unprint(printed):
    raise Permanent("the ink has dried")


@dataclass
class Receipt:
    number: str
    cents: int


@dataclass
class Verdict:
    approved: bool
    desk: Literal["fraud", "credit"]
    limit: int | None = None


@app.task
def take_payment(message: str) -> Receipt:
    raise Permanent(message)


@app.workflow
def purchase(w: Flow, message: str) -> int:
    return w.task("pay", take_payment, message).cents


@app.task
def capture() -> Receipt:
    raise TimeoutError


@app.workflow
def sale(w: Flow) -> int:
    return w.task("pay", capture).cents


@app.workflow
async def coded_sale(run: Run) -> int:
    return (await run.step(capture)).cents


@app.workflow
async def loan(run: Run) -> Verdict:
    return await run.signal("review", Verdict)


@app.workflow
async def poster(run: Run, copies: int) -> float:
    await asyncio.gather(run.step(echo.options(compensate=unprint), "proof"), asyncio.sleep(0.1))
    run.set_state({"copies": copies})
    shops = await run.signal("shops", int)
    return copies / shops


@app.workflow
async def forgetful(run: Run) -> str:
    """It asks for something else when it is replayed, as it is once it has been blocked."""
    is_first = run.id not in seen
    seen.add(run.id)
    said = await run.step(echo, "first" if is_first else "again")
    assert not is_first
    return said
