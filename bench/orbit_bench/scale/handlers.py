"""The handlers that the measurements run."""

from typing import Any

from orbit_sdk import App, Permanent, Uncertain

APP = f"{__name__}:app"

app = App()


@app.task(safety="IDEMPOTENT")
async def echo(value: Any) -> Any:
    return value


@app.task
async def echo_once(value: Any) -> Any:
    """Has the default safety, RECONCILE_ONLY."""
    return value


@app.task(safety="IDEMPOTENT")
def echo_blocking(value: Any) -> Any:
    return value


@app.task(safety="IDEMPOTENT")
async def pending(value: Any) -> Any:
    return {"status": "PENDING"}


@app.task
async def decline(value: Any) -> Any:
    """Its errors make three failure groups."""
    number = value["sequence"]
    raise Permanent(f"The card of order {number} is {('expired', 'stolen', 'unknown')[number % 3]}")


@app.task
async def unsure(value: Any) -> Any:
    raise Uncertain("on purpose, so that the task keeps its mutex key")


@app.task(safety="IDEMPOTENT")
async def produce(number: int) -> int:
    return number
