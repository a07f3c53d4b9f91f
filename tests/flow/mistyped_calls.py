"""Each marked line is a mistake that mypy must report, and no other is."""

from decimal import Decimal

from orbit_sdk import App, Client, Flow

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
