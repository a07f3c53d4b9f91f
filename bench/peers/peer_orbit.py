"""Orbit on MySQL, through its public SDK. safety=IDEMPOTENT matches the peers, which all rerun a lost task."""

import asyncio
import json
import os
import sys
import urllib.request
from pathlib import Path
from urllib.parse import urlencode

from harness import POLL, RUN, TUNE, each, main

from orbit_sdk import App, AsyncClient, Run

app = App()


@app.task(safety=TUNE["safety"])
async def echo(payload: dict) -> dict:
    return payload


@app.workflow
async def three_in_code(run: Run, payload: dict) -> dict:
    for _ in range(3):
        payload = await run.step(echo, payload)
    return payload


def worker():
    orbit = str(Path(sys.executable).with_name("orbit"))
    capacity = ["--capacity", str(TUNE["capacity"])] if TUNE["capacity"] else []  # 0 leaves the default
    os.execv(orbit, [orbit, "worker", "peer_orbit:app", *capacity])


def http(path, body=None):
    credentials = json.loads(Path(os.environ["ORBIT_CREDENTIALS_FILE"]).read_text())
    headers = {"Authorization": f"Bearer {credentials['token']}", "Content-Type": "application/json"}
    request = urllib.request.Request(credentials["url"] + path, body and json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=30) as reply:
        return json.load(reply)


def finds_any(query):
    page = http(query)
    while not page["items"] and page["next_cursor"]:
        page = http(f"{query}&{urlencode({'cursor': page['next_cursor']})}")
    return bool(page["items"])


def step(*source):
    return {"kind": "TASK", "handler": "echo", "input": {"$ref": source}, "policy": {"safety": TUNE["safety"]}}


class Client:
    async def open(self):
        self.client = await AsyncClient(merge=bool(TUNE["merge"])).__aenter__()
        if RUN["workload"] == "workflow":
            steps = {"a": step("input"), "b": step("steps", "a"), "c": step("steps", "b")}
            http("/v1/workflow-definitions", {"name": "three", "steps": steps, "output": {"$ref": ["steps", "c"]}})

    async def submit(self, payload):
        return await self.client.submit(echo, payload)

    async def submit_batch(self, payloads):
        return await self.client.submit_many(echo, payloads)

    async def start_workflow(self, payload):
        return await self.client.start({"graph": "three", "code": three_in_code}[TUNE["style"]], payload)

    async def roundtrip(self, payload):
        return await self.result(await self.submit(payload))

    async def result(self, handle):
        return await handle.result(timeout=60)

    async def drain(self, handles):
        unfinished = ["tasks?state=QUEUED", "tasks?state=RUNNING"]
        for query in ["workflows?state=RUNNING"] if RUN["workload"] == "workflow" else unfinished:
            while finds_any(f"/v1/{query}&limit=1"):
                await asyncio.sleep(POLL)

    async def results(self, handles):
        return await each(self.result, handles)


if __name__ == "__main__":
    main(Client, worker)
