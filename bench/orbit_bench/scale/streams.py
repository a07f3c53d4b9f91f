"""`orbit-stream-load`: how long a chunk takes from `emit` to its reader."""

import asyncio
import json
import random
import time
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import click

from orbit_bench.load.distribution import distribution
from orbit_bench.load.flags import CONTEXT_SETTINGS, Milliseconds, flag
from orbit_bench.rig.deployment import Deployment
from orbit_bench.rig.node import Node
from orbit_sdk import App, AsyncClient, Run, current_task

WARM_UP_SECONDS = 1.0

app = App()


@app.task(safety="IDEMPOTENT", attempt_timeout=600)
async def tick(rate: int, count: int) -> None:
    """Emits the time, on the clock that all of a machine's processes share."""
    task, began = current_task(), time.monotonic() + random.random() / rate
    for number in range(count):
        await asyncio.sleep(began + number / rate - time.monotonic())
        task.emit(time.monotonic())


@app.workflow
async def tick_in_step(run: Run, rate: int, count: int) -> None:
    await run.step(tick, rate, count)


@click.command(context_settings=CONTEXT_SETTINGS)
@flag("streams", click.IntRange(1, 1000), 100, "Streams at once, each with one reader.")
@flag("rate", click.IntRange(1, 1000), 50, "Chunks a second in each.")
@flag("duration", Milliseconds("1s", "1m"), "10s", "How long to measure, after a second of warm-up.")
@flag("reader", click.Choice(["events", "client"]), "events", "Server-sent events, or `handle.stream()`.")
@flag("source", click.Choice(["task", "workflow"]), "task", "Whose stream is read.")
def main(streams: int, rate: int, duration_ms: int, reader: str, source: str) -> None:
    """Stream chunks through a private MySQL, node and worker, check their order, and print one line of JSON."""
    count = int(rate * (WARM_UP_SECONDS + duration_ms / 1000))
    with Deployment() as deployment:
        node = deployment.serve(deployment.new_database())
        deployment.start_worker(f"{__spec__.name}:app", streams + 1)
        delays = asyncio.run(_measure(node, streams, rate, count, reader, source))
    settings = {"streams": streams, "rate": rate, "reader": reader, "source": source}
    click.echo(json.dumps({**settings, "delay": distribution(delays)}))


async def _measure(node: Node, streams: int, rate: int, count: int, reader: str, source: str) -> list[float]:
    async def follow() -> list[float]:
        call = {"rate": rate, "count": count}
        handle = await (
            client.submit("tick", arguments=call) if source == "task" else client.start("tick_in_step", arguments=call)
        )
        if reader == "events":
            chunks = _events(node, f"{handle.kind.path}/{handle.id}/stream")
        else:
            chunks = ((chunk.offset, chunk.value) async for chunk in handle.stream())
        seen = [(offset, (time.monotonic() - sent_at) * 1000) async for offset, sent_at in chunks]
        if [offset for offset, _ in seen] != list(range(1, count + 1)):
            raise click.ClickException(f"The reader of {handle.id} did not get each of {count} chunks once, in order.")
        return [delay for _, delay in seen[int(rate * WARM_UP_SECONDS) :]]

    async with AsyncClient(node.url, node.token, queue_id="default") as client:
        return [delay for delays in await asyncio.gather(*(follow() for _ in range(streams))) for delay in delays]


async def _events(node: Node, path: str) -> AsyncIterator[tuple[int, float]]:
    url = urlsplit(node.url)
    lines, writer = await asyncio.open_connection(url.hostname, url.port)
    writer.write(f"GET {path} HTTP/1.1\r\nHost: {url.netloc}\r\nAuthorization: Bearer {node.token}\r\n\r\n".encode())
    async for line in lines:
        if line.startswith(b"data: ") and "offset" in (chunk := json.loads(line[6:])):
            yield chunk["offset"], chunk["value"]
    writer.close()


if __name__ == "__main__":
    main()
