"""An urgent command overtakes the analysis jobs that are waiting, and interrupts none that is running.

With `orbit dev` running:  orbit worker urgent_command:app --capacity 1  and  python urgent_command.py
"""

import asyncio
import time

from orbit_sdk import App, Client

app = App()


@app.task(safety="IDEMPOTENT")
async def analyse(sample: int) -> float:
    await asyncio.sleep(0.1)
    return time.time()


@app.task
async def close_valve(valve: str) -> float:
    return time.time()


if __name__ == "__main__":
    with Client() as client:
        jobs = client.submit_many(analyse, range(15), priority="LOW")
        jobs[0].result(timeout=60)
        closed_at = client.submit(close_valve, "coolant", priority="CRITICAL").result(timeout=60)
        overtaken = sum(finished_at > closed_at for finished_at in client.results(jobs, timeout=60))
        print(f"The command overtook {overtaken} of {len(jobs)} analysis jobs")
