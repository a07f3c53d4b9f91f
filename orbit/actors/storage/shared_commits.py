"""While commits are slow, the batches of a node's namespaces share a transaction, so that none waits for each other's.

If a shared transaction fails, each half of it is sent again. A namespace thus hears only of an error that its batch met
alone, and one that is fenced costs the others a few commits, once.
"""

from collections.abc import Callable
from functools import partial

from orbit.actors.runtime.promise import Promise, sleep, spawn
from orbit.actors.runtime.scheduler import MILLISECOND, Scheduler
from orbit.store import journal
from orbit.store.journal import Script
from orbit.store.sql import Job

# Time for the namespaces of the last transaction to seal their next batches. Otherwise two groups would take turns.
GATHER_FOR = 20 * MILLISECOND

Entry = tuple[Script, Promise[None]]


class SharedCommits:
    def __init__(self, write: Callable[[Job[None]], Promise[None]]) -> None:
        self._write = write
        self._waiting: list[Entry] = []
        self._busy = False

    def commit(self, scheduler: Scheduler, script: Script) -> Promise[None]:
        """Settles as `journal.commit` of this script alone would."""
        committed = Promise[None]()
        self._waiting.append((script, committed))
        if not self._busy:
            self._busy = True
            spawn(scheduler, self._send_all(scheduler))
        return committed

    async def _send_all(self, scheduler: Scheduler) -> None:
        while self._waiting:
            await sleep(scheduler, GATHER_FOR)
            entries, self._waiting = self._waiting, []
            await self._send(entries)
        self._busy = False

    async def _send(self, entries: list[Entry]) -> None:
        half, (first, committed) = len(entries) // 2, entries[0]
        try:
            if half:
                await self._write(partial(journal.commit_together, batches=[script.batch for script, _ in entries]))
            else:
                await self._write(partial(journal.commit, script=first))
        except Exception as error:
            if half:
                await self._send(entries[:half])
                await self._send(entries[half:])
            else:
                committed.fail(error)
        else:
            for _, committed in entries:
                committed.set()
