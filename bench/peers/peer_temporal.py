"""Temporal: a task is a standalone activity; a workflow runs three activities (local=1: local activities)."""

import asyncio
from datetime import timedelta

from harness import PORTS, RUN, TUNE, each, main
from temporalio import activity, workflow
from temporalio.client import Client as Temporal
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

TIMEOUT = timedelta(seconds=60)


@activity.defn
async def echo(payload: dict) -> dict:
    return payload


@workflow.defn
class ThreeSteps:
    @workflow.run
    async def run(self, payload: dict) -> dict:
        execute = workflow.execute_local_activity if TUNE["local"] else workflow.execute_activity
        for _ in range(3):
            payload = await execute(echo, payload, start_to_close_timeout=TIMEOUT)
        return payload


async def connect():
    for _ in range(300):
        try:
            client = await Temporal.connect(f"127.0.0.1:{PORTS['temporal']}")
            await client.count_workflows()
            return client
        except Exception as error:  # still starting
            last = error
            await asyncio.sleep(0.05)
    raise last


async def worker():
    pollers = PollerBehaviorSimpleMaximum(TUNE["pollers"])
    await Worker(
        await connect(),
        task_queue="bench",
        activities=[echo],
        workflows=[ThreeSteps],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_cached_workflows=5000,
        max_concurrent_activities=200,
        max_concurrent_local_activities=200,
        max_concurrent_workflow_tasks=200,
        workflow_task_poller_behavior=pollers,
        activity_task_poller_behavior=pollers,
    ).run()


def name(payload):
    return f"{payload['run_id']}-{payload['sequence']}"


class Client:
    async def open(self):
        self.client = await connect()

    async def submit(self, payload):
        return await self.client.start_activity(
            echo, payload, id=name(payload), task_queue="bench", start_to_close_timeout=TIMEOUT
        )

    async def start_workflow(self, payload):
        return await self.client.start_workflow(ThreeSteps.run, payload, id=name(payload), task_queue="bench")

    async def roundtrip(self, payload):
        return await (await self.submit(payload)).result()

    async def drain(self, handles):
        self.handles = handles
        for handle in reversed(handles[-32:]):
            await handle.result()

    async def last_completion(self, count):
        async def closed(handle):
            await handle.result()
            return (await handle.describe()).close_time.timestamp()

        # Let stragglers finish before reading everything back, so the reads do not slow them.
        counter = self.client.count_workflows if RUN["workload"] == "workflow" else self.client.count_activities
        while (await counter("ExecutionStatus = 'Completed'")).count < count:
            await asyncio.sleep(0.25)
        return max(await each(closed, self.handles))

    async def results(self, handles):
        async def result(handle):
            return await handle.result()

        return await each(result, handles)


if __name__ == "__main__":
    main(Client, worker)
