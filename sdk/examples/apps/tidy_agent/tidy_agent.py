"""An agent works through old backups. It removes the ordinary ones by itself, and asks a person about the rest."""

import argparse
import asyncio
import os
from dataclasses import dataclass, replace
from datetime import timedelta

from orbit_sdk import App, Client, Flow, WorkflowFailed, current_task

MOST_TURNS = int(os.environ.get("MOST_TURNS", 1000))

app = App()


@dataclass
class Memory:
    """All that one turn hands to the next."""

    remaining: int
    removed: int = 0
    kept: int = 0


@dataclass
class Proposal:
    backup: int
    risky: bool


@dataclass
class Decision:
    memory: Memory
    remove: bool


@app.task(safety="IDEMPOTENT")
async def think(memory: Memory) -> Proposal:
    await asyncio.sleep(0.001)  # Stands in for a call to a language model.
    return Proposal(memory.remaining, risky=memory.remaining <= 2)


@app.task(safety="IDEMPOTENT")
async def ask(proposal: Proposal) -> None:
    print(f"Remove backup {proposal.backup}? python tidy_agent.py yes {current_task().workflow_id}", flush=True)


@app.task
async def act(decision: Decision) -> Memory:
    memory = replace(decision.memory, remaining=decision.memory.remaining - 1)
    return replace(memory, removed=memory.removed + 1) if decision.remove else replace(memory, kept=memory.kept + 1)


@app.workflow
def turn(w: Flow, memory: Memory) -> Memory:
    proposal = w.task("think", think, memory)
    with w.when(proposal.risky):
        w.task("ask", ask, proposal)
        answer = w.signal("answer", bool, timeout=timedelta(days=1))
    return w.task("act", act, Decision(memory, remove=w.first(answer.payload, True)))


@app.workflow
def tidy(w: Flow, memory: Memory) -> Memory:
    return w.loop("turns", turn, memory, until=lambda latest: latest.remaining <= 0, max_iterations=MOST_TURNS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run").add_argument("backups", type=int)
    commands.add_parser("yes", aliases=["no"]).add_argument("turn_id")
    given = parser.parse_args()
    with Client() as client:
        if given.command != "run":
            print(client.signal(given.turn_id, "answer", given.command == "yes").state)
            return
        try:
            print(client.start(tidy, Memory(given.backups)).result())
        except WorkflowFailed as error:
            raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
