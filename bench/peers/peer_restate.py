"""Restate: a task is a one-way service call with an idempotency key, so that its result is retained."""

import asyncio
import os
import sys
from datetime import UTC, datetime

import aiohttp
import restate
from harness import PORTS, TUNE, each, main

INGRESS, ADMIN, SERVICE = (f"http://127.0.0.1:{PORTS[p]}" for p in ("restate", "restate_admin", "restate_service"))
tasks, flow = restate.Service("Tasks"), restate.Workflow("Flow")


def name(payload):
    return f"{payload['run_id']}-{payload['sequence']}"


@tasks.handler()
async def echo(ctx: restate.Context, payload: dict) -> dict:
    return payload


@tasks.handler()
async def fan_out(ctx: restate.Context, payloads: list) -> None:
    for payload in payloads:
        ctx.service_send(echo, payload, idempotency_key=name(payload))


async def step(payload: dict) -> dict:
    return payload


@flow.main()
async def run(ctx: restate.WorkflowContext, payload: dict) -> dict:
    for index in range(3):
        payload = await ctx.run_typed(f"step-{index}", step, payload=payload)
    return payload


app = restate.app([tasks, flow])


def worker():
    os.execv(
        sys.executable,
        [
            sys.executable,
            "-m",
            "granian",
            "peer_restate:app",
            "--interface",
            "asginl",
            "--host",
            "127.0.0.1",
            "--port",
            str(PORTS["restate_service"]),
            "--http",
            "2",
            "--no-ws",
            "--loop",
            "uvloop",
            "--workers",
            str(TUNE["workers"]),
        ],
    )


class Client:
    async def request(self, method, url, body=None, **headers):
        async with self.http.request(method, url, json=body, headers=headers) as response:
            if response.status >= 300:
                raise RuntimeError(f"{url}: {response.status} {await response.text()}")
            return await response.json(content_type=None)

    async def open(self):
        self.http = aiohttp.ClientSession()
        for _ in range(600):
            try:
                (await asyncio.open_connection("127.0.0.1", PORTS["restate_service"]))[1].close()
                await self.request("POST", f"{ADMIN}/deployments", {"uri": SERVICE})
                return await self.request("POST", f"{INGRESS}/Tasks/fan_out", [])
            except (OSError, RuntimeError, aiohttp.ClientError) as error:  # still starting
                last = error
                await asyncio.sleep(0.05)
        raise last

    async def submit(self, payload):
        await self.request("POST", f"{INGRESS}/Tasks/echo/send", payload, **{"idempotency-key": name(payload)})
        return f"invocation/Tasks/echo/{name(payload)}"

    async def submit_batch(self, payloads):  # no HTTP batch submit: the nearest is one call that fans out
        await self.request("POST", f"{INGRESS}/Tasks/fan_out", payloads)
        return [f"invocation/Tasks/echo/{name(payload)}" for payload in payloads]

    async def start_workflow(self, payload):
        await self.request("POST", f"{INGRESS}/Flow/{name(payload)}/run/send", payload)
        return f"workflow/Flow/{name(payload)}"

    async def roundtrip(self, payload):
        return await self.request("POST", f"{INGRESS}/Tasks/echo", payload, **{"idempotency-key": name(payload)})

    async def result(self, handle):
        for _ in range(600):
            try:
                return await self.request("GET", f"{INGRESS}/restate/{handle}/attach")
            except RuntimeError as error:  # a fanned-out call may not have reached its partition yet
                last = error
                await asyncio.sleep(0.05)
        raise last

    async def drain(self, handles):
        for handle in reversed(handles[-64:]):
            await self.result(handle)

    async def last_completion(self, count):
        query = (
            "SELECT count(*) AS done, max(completed_at) AS last FROM sys_invocation_status"
            " WHERE status = 'completed' AND target_handler_name <> 'fan_out'"
        )
        while True:
            await asyncio.sleep(0.5)
            row = (await self.request("POST", f"{ADMIN}/query", {"query": query}, accept="application/json"))["rows"][0]
            if row["done"] >= count:
                return datetime.fromisoformat(row["last"]).replace(tzinfo=UTC).timestamp()

    async def results(self, handles):
        return await each(self.result, handles)


if __name__ == "__main__":
    main(Client, worker)
