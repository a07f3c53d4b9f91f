"""A small application that uses the builder as a typed project would. Tests build it, run it and give it to mypy."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypedDict, assert_type

import msgspec
import pydantic

from orbit_sdk import App, Compensation, Done, Flow, ItemPage, MapCounts, PageRequest, Pending, Permanent, Uncertain

app = App()


class Payment(msgspec.Struct, rename="camel", omit_defaults=True):
    card_token: str
    currency: str = "EUR"


@dataclass
class Order:
    id: str
    cents: int
    payment: Payment
    manuscript: str
    coupon: str | None = None
    tags: list[str] = field(default_factory=list)


class Charge(pydantic.BaseModel):
    id: str = pydantic.Field(alias="chargeId")


class Review(msgspec.Struct):
    rejected: bool = False
    reason: str = ""


class Job(TypedDict):
    title: str


@dataclass
class Volume:
    title: str
    number: int


@dataclass
class Proof:
    volumes: list[Volume]


class Summary(pydantic.BaseModel):
    charge_id: str
    parcels: list[str]


@dataclass
class Receipt:
    text: str


@app.task
def capture(payment: Payment) -> Charge:
    return Charge(chargeId=f"{payment.card_token}/{payment.currency}")


@app.task
def refund(undo: Compensation[Payment, Charge]) -> None:
    assert undo.output is not None
    print("Refunded", undo.output.id, "to", undo.input.card_token, flush=True)


@app.task
async def start_render(manuscript: str) -> Job:
    return {"title": manuscript}


@app.task
def render_status(job: Job) -> Pending | Done[Proof]:
    if job["title"] == "endless":
        return Pending()
    return Done(Proof([Volume(job["title"], 1), Volume(job["title"], 2)]))


@app.task
def print_volume(volume: Volume) -> str:
    if volume.number == 13:
        raise Permanent("Out of paper")
    return f"{volume.title} {volume.number}"


@app.task
def summarise(summary: Summary) -> Receipt:
    return Receipt(f"{summary.charge_id}: {', '.join(summary.parcels)}")


@app.task
def next_volume(volume: Volume) -> Volume:
    return Volume(volume.title, volume.number + 1)


@app.task
def catalogue(request: PageRequest[str]) -> ItemPage[Volume]:
    number = request.cursor or 12
    return ItemPage([Volume(request.input, number)], number + 1 if number < 14 else None)


@app.task
def opening_hours() -> str:
    return "9 to 5"


@app.workflow(timeout=timedelta(days=7))
def print_books(w: Flow, order: Order) -> Receipt:
    charge = w.task("pay", capture, order.payment, compensate=refund)
    with w.when(order.cents > 50_000):
        review = w.signal("review", Review, key=order.id, timeout=timedelta(days=2))
        with review.timed_out():
            w.fail("expired", "Nobody reviewed it")
        with review.received() as verdict, w.when(verdict.rejected):
            w.fail("rejected", verdict.reason)
    job = w.task("render", start_render, order.manuscript)
    proof = w.poll("proof", render_status, job, every=timedelta(seconds=30), max_rounds=240)
    parcels = w.map("print", print_volume, proof.volumes, concurrency=20)
    return w.task("summary", summarise, w.make(Summary, charge_id=charge.id, parcels=parcels))


@app.workflow
def reprint(w: Flow, volume: Volume) -> str:
    return w.task("print", print_volume, volume)


@app.workflow
def sequel(w: Flow, volume: Volume) -> Volume:
    return w.task("next", next_volume, volume)


@app.workflow
def repeats(w: Flow, order: Order) -> dict[str, object]:
    first = Volume(order.manuscript, 1)
    with w.parallel():
        child = assert_type(w.call("child", reprint, first), str)
        children = assert_type(w.map("children", reprint, [first, Volume("extra", 2)]), list[str])
        tagged = w.map(
            "tagged",
            print_volume,
            order.tags,
            input=lambda tag: Volume(tag, w.index),
            mutex_key=lambda volume: volume.title,
            fairness_key=order.cents,
        )
        patchy = w.map("patchy", print_volume, [Volume("lucky", 13), first], tolerated_failures=1)
        paged = w.map_pages("paged", print_volume, catalogue, order.manuscript, tolerated_failures=1)
        titles = w.map_pages("titles", start_render, catalogue, "any", input=lambda volume: volume.title)
        third = w.loop("third", sequel, first, until=lambda volume: volume.number >= 3, max_iterations=5)
        indexed = w.loop(
            "indexed",
            next_volume,
            first,
            input=lambda volume: Volume(w.text(volume.title, "+"), w.index),
            until=lambda volume: volume.number == 2,
            max_iterations=5,
        )
        hours = assert_type(w.task("hours", opening_hours), str)
        untyped = w.task("untyped", "start_render", "by name")
    assert_type(tagged, list[str])
    assert_type(patchy, list[str | None])
    assert_type(paged, MapCounts)
    assert_type(third, Volume)
    assert_type(untyped, Any)
    return {
        "child": child,
        "children": children,
        "tagged": tagged,
        "patchy": patchy,
        "counts": [paged.total, paged.failed, titles.succeeded],
        "loops": [third.number, indexed.title],
        "others": [hours, untyped["title"]],
    }


@app.workflow
def impatient(w: Flow, order: Order) -> str:
    with w.given(order.coupon) as coupon:
        job = w.task("render", start_render, assert_type(coupon, str))
    with w.otherwise():
        plain = w.task("render plain", start_render, order.manuscript)
    proof = assert_type(w.poll("proof", render_status, w.first(job, plain), every=0.01, max_rounds=2), Proof)
    with w.timed_out(proof):
        hours = w.task("hours", opening_hours)
    return w.text(w.status(proof), " ", w.first(proof.volumes[1].title, hours))


@app.task
def unprint(undo: Compensation[Volume, str]) -> None:
    print("Pulped", undo.input.title, undo.input.number, "from", undo.output, flush=True)


@app.task
def rewind(undo: Compensation[Volume, Volume]) -> None:
    print("Rewound", undo.input.title, undo.input.number, "from", undo.output and undo.output.number, flush=True)


@app.task(safety="IDEMPOTENT", max_attempts=1)
def print_in_the_dark(volume: Volume) -> str:
    raise Uncertain("The printer gave no answer")


@app.workflow
def regretted(w: Flow, title: str) -> None:
    w.loop("loop", next_volume, Volume(title, 1), until=lambda v: v.number == 3, max_iterations=9, compensate=rewind)
    w.map("map", print_volume, [4, 5], input=lambda number: Volume(title, number), compensate=unprint, concurrency=1)
    w.call("call", reprint, Volume(title, 6), compensate=unprint)
    w.task("dark", print_in_the_dark, Volume(title, 7), compensate=unprint)
