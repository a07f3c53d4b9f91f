"""Each marked line is a mistake that mypy must report, and no other is."""

from decimal import Decimal

from orbit_sdk import App, Client, Flow, Run

app = App()


@app.task
def send(to: str, cents: Decimal, *, urgent: bool = False) -> int:
    return 1


@app.task(max_attempts=2)
async def fetch(url: str) -> bytes:
    return b""


@app.workflow
def order(w: Flow, to: str, cents: Decimal, urgent: bool = False) -> int:
    return w.task("send", send, to, arguments={"cents": cents, "urgent": urgent})


async def calls(client: Client) -> None:
    sent: int = send.submit(to="a", cents=Decimal(1)).result() + send("a", Decimal(1))
    page: bytes = await (await fetch.options(delay=sent).submit_async("u")).result() + await fetch("u")
    order.options(business_key="b").start("a", Decimal(1), urgent=bool(page))
    send.submit("a")  # error: call-arg
    send.submit("a", 1.5)  # error: arg-type
    send.options(delay=1).submit("a", Decimal(1), urgnet=True)  # error: call-arg
    send.options(countdown=1)  # error: call-arg
    send.submit("a", Decimal(1)).result().upper()  # error: attr-defined
    await fetch.submit_async(1)  # error: arg-type
    order.start("a", "1")  # error: arg-type
    order.start("a", Decimal(1)).result().upper()  # error: attr-defined
    client.submit(fetch, 1)  # error: misc


@app.workflow(version=2)
async def billing(run: Run, to: str, cents: Decimal) -> int:
    sent: int = await run.step(send.options(compensate=fetch), to, cents, urgent=True)
    page: bytes = await run.step(fetch, "u")
    sent += await run.child(order.options(business_key="b"), to, cents=cents)
    started: str = await run.start(order, to, await run.signal("cents", Decimal, timeout=len(page)))
    request = await run.request("to", str)
    request.reply(request.payload.upper() + started)
    await run.step(send, to)  # error: call-arg
    await run.step(send, to, 1.5)  # error: arg-type
    await run.step(send.options(delay=1), to, cents, urgnet=True)  # error: call-arg
    await run.step(order, to, cents)  # error: arg-type
    (await run.step(fetch, "u")).encode()  # error: attr-defined
    run.step(fetch, "u")  # error: unused-coroutine
    await run.child(order, to, "1")  # error: arg-type
    await run.child(send, to, cents)  # error: arg-type
    (await run.child(order, to, cents)).upper()  # error: attr-defined
    (await run.signal("cents", Decimal)).upper()  # error: attr-defined
    await run.signal("cents", Decimal, until=5)  # error: call-overload
    (await run.request("cents", Decimal)).payload.upper()  # error: attr-defined
    return sent


def starts() -> int:
    billing.start("a")  # error: call-arg
    billing.options(business_key="b").start("a", "1")  # error: arg-type
    billing.start("a", Decimal(1)).result().upper()  # error: attr-defined
    return billing.start("a", cents=Decimal(1)).result()
