"""One node and worker for a whole module, and clients of each kind."""

import asyncio
import inspect
import uuid
from pathlib import Path

import pytest
import trio

from orbit_sdk import AsyncClient, Client
from tests.client import shop
from tests.client.relay import Relay


@pytest.fixture(scope="module")
def shop_node(module_launch):
    node = module_launch.dev()
    module_launch.worker(node, Path(shop.__file__).read_text())
    return node


@pytest.fixture
def client(shop_node):
    with Client(shop_node.url, shop_node.token) as client:
        yield client


@pytest.fixture
def queue(client):
    """A new queue that no worker serves. Its name needs escaping in a path."""
    return client.update_queue(f"é/{uuid.uuid4().hex} ?").queue_id


@pytest.fixture
def relay(shop_node):
    with Relay(shop_node) as relay:
        yield relay


class Awaitable:
    """Lets a test await a `Client` and its handles, so that one test serves all three runtimes."""

    def __init__(self, blocking):
        self._blocking = blocking

    def __getattr__(self, name):
        value = getattr(self._blocking, name)
        if not inspect.ismethod(value):
            return value
        if name in ("task", "workflow"):
            return lambda *args: Awaitable(value(*args))

        async def call(*args, **kwargs):
            result = await trio.to_thread.run_sync(lambda: value(*args, **kwargs), limiter=trio.CapacityLimiter(1))
            return Awaitable(result) if hasattr(result, "raw_result") else result

        return call


class Runtime:
    def __init__(self, name):
        self.name = name
        self.sleep = asyncio.sleep if name == "asyncio" else trio.sleep

    def run(self, test, *args, **settings):
        """Calls `test` with a new client, made from the other arguments."""

        async def main():
            client = Awaitable(Client(*args, **settings)) if self.name == "threads" else AsyncClient(*args, **settings)
            try:
                return await test(client)
            finally:
                await client.close()

        return asyncio.run(main()) if self.name == "asyncio" else trio.run(main)

    async def gather(self, *calls):
        """Each call's result, or its exception."""
        if self.name == "asyncio":
            return await asyncio.gather(*calls, return_exceptions=True)
        results = [None] * len(calls)

        async def run(index):
            try:
                results[index] = await calls[index]
            except Exception as error:
                results[index] = error

        async with trio.open_nursery() as nursery:
            for index in range(len(calls)):
                nursery.start_soon(run, index)
        return results

    async def until(self, condition):
        while not condition():
            await self.sleep(0.005)


@pytest.fixture(params=["threads", "asyncio", "trio"])
def runtime(request):
    return Runtime(request.param)
