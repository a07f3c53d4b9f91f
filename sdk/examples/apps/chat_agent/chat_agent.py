"""A support agent: a model, tools that run in parallel, and a refund that needs a person's approval."""

import asyncio
import os
from dataclasses import dataclass, field
from datetime import timedelta

from orbit_sdk import App, Permanent, Run, current_task

app = App()

MOST_TURNS = 10
SECONDS_PER_TOKEN = float(os.environ.get("SECONDS_PER_TOKEN", "0.05"))


@dataclass
class ToolCall:
    tool: str
    order: str


@dataclass
class Reply:
    text: str
    calls: list[ToolCall] = field(default_factory=list)


def mock_model(history: list[str]) -> Reply:
    if len(history) == 1:
        calls = [ToolCall("find_order", "A17"), ToolCall("track_parcel", "A17")]
        return Reply("Let me look at your order and its parcel.", calls)
    if history[-1].startswith("track_parcel"):
        return Reply("The parcel was lost, so I will ask for a refund.", [ToolCall("refund", "A17")])
    if history[-1].startswith("refund: paid"):
        return Reply("Your refund is on its way. Sorry about the parcel.")
    return Reply("The refund was not approved, so a colleague will write to you.")


@app.task(safety="IDEMPOTENT")
async def think(history: list[str]) -> Reply:
    """A real model's client goes here. Emit each token as it arrives."""
    reply = mock_model(history)
    for word in reply.text.split():
        await asyncio.sleep(SECONDS_PER_TOKEN)
        current_task().emit(word + " ")
    return reply


@app.task(safety="IDEMPOTENT")
async def find_order(order: str) -> str:
    return f"{order} cost 42.00"


@app.task(safety="IDEMPOTENT")
async def track_parcel(order: str) -> str:
    return f"{order} was lost in transit"


@app.task
async def refund(order: str) -> str:
    """It is not safe to repeat. If its worker dies, the agent waits until someone knows whether it paid."""
    return f"paid 42.00 for {order}"


TOOLS = {"find_order": find_order, "track_parcel": track_parcel, "refund": refund}


@app.workflow
async def chat(run: Run, question: str) -> str:
    history = [f"user: {question}"]
    run.emit({"question": question})
    for _ in range(MOST_TURNS):
        reply = await run.step(think, history)
        if not reply.calls:
            return reply.text
        results = await asyncio.gather(*(use_tool(run, call) for call in reply.calls))
        history += [f"model: {reply.text}", *results]
    raise Permanent(f"The model gave no answer in {MOST_TURNS} turns")


async def use_tool(run: Run, call: ToolCall) -> str:
    is_allowed = call.tool != "refund" or await is_approved(run, f"Refund order {call.order}?")
    result = await run.step(TOOLS[call.tool], call.order) if is_allowed else "not approved"
    run.emit({"tool": call.tool, "result": result})
    return f"{call.tool}: {result}"


async def is_approved(run: Run, question: str) -> bool:
    key = str(run.uuid())  # So that a second click cannot approve the next refund.
    run.emit({"ask": question, "key": key})
    try:
        approved = await run.signal("approval", bool, key=key, timeout=timedelta(days=1))
    except TimeoutError:
        approved = False
    run.emit({"approved": approved, "key": key})
    return approved
