"""A client's connections and merged calls within one process and one event loop."""

from contextlib import nullcontext

from orbit_sdk.client.kinds import TASKS, WORKFLOWS, Kind
from orbit_sdk.client.merging.submits import SubmitMerger
from orbit_sdk.client.merging.waits import WaitMerger
from orbit_sdk.client.runtimes import Runtime
from orbit_sdk.client.transport.http import Reply
from orbit_sdk.client.transport.pool import Pool
from orbit_sdk.client.transport.retries import Retries, error_to_report
from orbit_sdk.client.transport.state import ClientState
from orbit_sdk.errors import OrbitError, Unavailable
from orbit_sdk.wire.common import Receipt


class Session:
    def __init__(self, state: ClientState, runtime: Runtime) -> None:
        self.pool = Pool(state, runtime)
        self.submit_mergers = {kind.noun: SubmitMerger(self.pool, kind) for kind in (TASKS, WORKFLOWS)}
        self.wait_mergers = {kind.noun: WaitMerger(self.pool, kind) for kind in (TASKS, WORKFLOWS)}
        self.slots = runtime.limiter(state.max_connections)

    async def send(
        self, method: str, target: str, body: bytes, *, repeatable: bool, wait: float = 0, takes_slot: bool = True
    ) -> Reply:
        """Makes one unmerged call, with retries. Streams take no slot, or their readers would hold up all else."""
        retries, failure = Retries(self.pool, repeatable=repeatable), None
        while True:
            try:
                async with self.slots if takes_slot else nullcontext():
                    return await self.pool.exchange(method, target, body, wait)
            except OrbitError as error:
                failure = error if method == "GET" else error_to_report(failure, error)
                if not await retries.pause(error):
                    raise failure from None

    async def admit(self, kind: Kind, body: bytes, key: str) -> Receipt:
        try:
            if self.pool.state.merge:
                return await self.submit_mergers[kind.noun].admit(body)
            async with self.slots:
                return await self.submit_mergers[kind.noun].admit(body, alone=True)
        except OrbitError as error:
            self.attach_key(error, key)
            raise

    def attach_key(self, error: OrbitError, key: str | None) -> None:
        error.idempotency_key = key
        if isinstance(error, Unavailable) and self.pool.state.has_connected:
            error.message += f" To repeat the call without doing the work twice, give it the idempotency key {key}"
            error.args = (error.message,)
