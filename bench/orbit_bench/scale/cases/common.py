"""How a case is declared, and what most cases do."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from orbit_bench.rig.deployment import Deployment
from orbit_bench.rig.waiting import eventually
from orbit_bench.scale.handlers import APP
from orbit_bench.scale.timing import CAPACITY, expect, seconds, succeeded
from orbit_sdk import AsyncClient, Client

CALLERS = 32

# Measures one size, on an empty deployment.
Measure = Callable[[Deployment, int], float]
M = TypeVar("M", bound=Measure)
# By name: the title, the unit, the sizes and the function.
CASES: dict[str, tuple[str, str, tuple[int, ...], Measure]] = {}


def case(title: str, unit: str, *sizes: int) -> Callable[[M], M]:
    def register(measure: M) -> M:
        CASES[measure.__name__] = (title, unit, sizes, measure)
        return measure

    return register


def start(deployment: Deployment, app: str = APP, capacity: int = CAPACITY) -> Client:
    """Starts a worker, and before it `orbit dev` on MySQL unless the case has started a node of its own."""
    if not deployment.nodes:
        deployment.dev(deployment.new_database())
    deployment.start_worker(app, capacity)
    return deployment.client


def one_by_one(client: Client, count: int, submit_share: Callable[[range], object]) -> float:
    """Tasks a second, from CALLERS threads."""
    started = time.perf_counter()
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(submit_share, (range(first, count, CALLERS) for first in range(CALLERS))))
    eventually(lambda: succeeded(client) >= count)
    return count / (time.perf_counter() - started)


def awaited(client: AsyncClient, count: int, submit: Callable[[int], Awaitable[Any]]) -> float:
    """Echoes a second, from CALLERS coroutines that each wait for one result before the next submit."""

    async def call(numbers: range) -> None:
        for number in numbers:
            expect(await (await submit(number)).result(timeout=60), number, "a result")

    async def call_all() -> None:
        async with client:
            await asyncio.gather(*(call(range(first, count, CALLERS)) for first in range(CALLERS)))

    return count / seconds(lambda: asyncio.run(call_all()))
