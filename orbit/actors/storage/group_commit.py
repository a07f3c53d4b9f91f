"""Group commit for one namespace: many decisions share one transaction, and nobody hears of one before it commits.

1. Actors put records into the open batch, and `hold` what must wait for them: replies, grants and acknowledgements.
2. When the dispatcher has run the turns that were waiting, it calls `on_idle`. If no batch is in flight, the open one
   is sealed and goes to the persistence actor as one journal row. Meanwhile the next one fills, so the busier the
   namespace is, the larger its batches are. A batch always has whole turns.
3. When it has committed, its held effects run. A turn that changed nothing may still have seen the batch in flight, so
   its effects wait for that one.
4. Once the oldest batch in the tail is old enough, or someone waits for `flushed`, a checkpoint follows in its own
   transaction. It writes records to their tables and deletes their journal rows. `orbit.store.tail` has that part.

After an error that may pass, the same batch is sent again, which the fence in `orbit.store.cluster` makes safe. If it
cannot commit within `RETRY_FOR`, the namespace discards its memory and its held effects, and is rebuilt.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from orbit.actors.runtime.actor import Link
from orbit.actors.runtime.dispatcher import Gate
from orbit.actors.runtime.promise import Promise, sleep, spawn
from orbit.actors.runtime.scheduler import MILLISECOND, SECOND, Scheduler, Timer
from orbit.actors.storage.persistence import Storage
from orbit.domain import memory
from orbit.store import journal
from orbit.store.cluster import Claim
from orbit.store.journal import Batch, Script
from orbit.store.sql import Dialect, Transient
from orbit.store.tail import Checkpoint, Tail

Effect = Callable[[], object]

BATCH_BYTES = 2 << 20
SHARED_BATCH_BYTES = 64 << 10  # On a node with other namespaces, whose turns and commits wait for this one's
TAIL_AGE = SECOND // 4
# A short tail may grow older: few commits then wait for a checkpoint, pages fill up, and a brief backlog gets no rows.
# A list waits for all of it to be written, which takes about a tenth of a second.
SHORT_TAIL_ROWS = 30_000
SHORT_TAIL_BYTES = 8 << 20
SHORT_TAIL_AGES = 8
TAIL_ROWS = 100_000
TAIL_BYTES = memory.TAILS
CHECKPOINT_ROWS = 300
FLUSH_ROWS = 5000
CHECKPOINT_BYTES = 4 << 20
RETRY_FOR = 4 * SECOND
RETRY_FOR_COMMITS = 6  # And for as long as this many commits take, since the first try may have waited for several.
# When commits take longer than this, their number matters more than their size, so checkpoints ride with batches,
# and namespaces share transactions.
SLOW_COMMIT = 200 * MILLISECOND


class Commit(Struct, frozen=True):
    number: int
    size: int
    duration: int
    checkpoint_rows: int


class GroupCommit(Gate):
    def __init__(
        self,
        scheduler: Scheduler,
        storage: Storage,
        claim: Claim,
        clock: Callable[[], int],
        committed: Callable[[Commit], None],
        failed: Link,
        owned: Callable[[], bool],
        commit_time: Callable[[], int],
    ) -> None:
        """`clock` gives the latest time that any record may show."""
        self.tail = Tail(claim.batch)
        self.wake: Effect = lambda: None
        self.before_seal: Effect = lambda: None  # Adds the records that sum the batch up
        self.closing = False
        self._scheduler, self._storage, self._fence, self._clock = scheduler, storage, claim.fence, clock
        self._committed, self._failed, self._owned, self._commit_time = committed, failed, owned, commit_time
        self._direct: list[Callable[[Dialect], str]] = []
        self._held: list[Effect] = []
        self._in_flight: list[Effect] | None = None
        self._busy = self._closed = False
        self._timer: Timer | None = None
        self._in_tables = 0
        self._barriers: deque[tuple[int, Promise[None]]] = deque()
        self._written: deque[Checkpoint] = deque()
        self._pins: dict[object, int] = {}

    def admits(self) -> bool:
        tail = self.tail
        is_shared = self._storage.namespaces > 1 and not self._is_slow()
        most = min(BATCH_BYTES, SHARED_BATCH_BYTES) if is_shared else BATCH_BYTES
        full = tail.open_size > most or self._tail_is_over(times=2)
        return not full and not self.closing

    def hold(self, effect: Effect) -> None:
        """Runs `effect` once this turn, and all before it, are committed."""
        self._held.append(effect)

    def write_directly(self, build: Callable[[Dialect], str]) -> None:
        self._direct.append(build)

    def prove_ownership(self) -> None:
        """Makes this turn's effects wait for a fenced commit, even if it records nothing."""
        self._direct.append(lambda dialect: "SELECT 1")

    def flushed(self) -> Promise[None]:
        """Settles when everything recorded so far is in its table."""
        barrier: Promise[None] = Promise()
        needed = self.tail.open_number if self.tail.open_size else self.tail.newest
        if needed <= self._in_tables:
            barrier.set()
        else:
            self._barriers.append((needed, barrier))
            self.wake()
        return barrier

    def is_in_tables(self, batch: int) -> bool:
        return batch <= self._in_tables

    def pin(self, reader: object) -> None:
        """Keeps records in the tail: a read that is under way may have missed their arrival in the tables."""
        self._pins[reader] = self._in_tables

    def has_unretired_checkpoints(self) -> bool:
        """Whether an earlier reader keeps records in the tail, which a pin made now does not keep."""
        return bool(self._written)

    def unpin(self, reader: object) -> None:
        del self._pins[reader]
        self._retire()

    def close(self) -> None:
        self._closed = True
        if self._timer is not None:
            self._timer.cancel()

    def on_idle(self) -> None:
        if self._held and self._in_flight is None and not self.tail.open_size and not self._owned():
            self.prove_ownership()  # Another node may have taken over, and a reply must not show what is out of date.
        changed = self.tail.open_size or self._direct
        if self._in_flight is not None:
            if not changed:
                self._in_flight += self._held
                self._held = []
        elif not changed:
            held, self._held = self._held, []
            for effect in held:
                effect()
        if not self._busy and (changed or self._checkpoint_is_due()):
            self._seal()

    def _checkpoint_is_due(self) -> bool:
        tail = self.tail
        if not tail.entries:
            return False
        age = TAIL_AGE if tail.rows > SHORT_TAIL_ROWS or tail.size > SHORT_TAIL_BYTES else SHORT_TAIL_AGES * TAIL_AGE
        wait = tail.entries[0].at + age + (4 * self._commit_time() if self._is_slow() else 0) - self._scheduler.now()
        if wait <= 0 or self._barriers or self._tail_is_over(times=1):
            return True
        if self._timer is None or self._timer.callback is None:
            self._timer = self._scheduler.call_later(wait, self.wake)
        return False

    def _tail_is_over(self, times: int) -> bool:
        tail, shares = self.tail, min(self._storage.namespaces, memory.MOST_SHARES)
        return tail.rows * shares > times * TAIL_ROWS or tail.size * shares > times * TAIL_BYTES

    def _is_slow(self) -> bool:
        return self._commit_time() > SLOW_COMMIT

    def _seal(self) -> None:
        """A checkpoint follows its batch in a transaction of its own, and MySQL works on it while the replies leave."""
        self.before_seal()
        tail, batches = self.tail, list[Batch]()
        rows_before, size_before, now, clock = tail.rows, tail.size, self._scheduler.now(), self._clock()
        if tail.open_size or self._direct:
            batches.append(Batch(self._fence, *tail.seal(now), clock, tuple(self._direct)))
        if self._checkpoint_is_due():
            checkpoint = tail.checkpoint(partial(self._wants_more, tail.rows - rows_before, tail.size - size_before))
            rides = batches and self._is_slow()
            carrier = batches.pop() if rides else Batch(self._fence, *tail.seal(now), clock, ())
            batches.append(replace(carrier, checkpoint=checkpoint))
        self._in_flight, self._held, self._direct = self._held, [], []
        self._busy = True
        spawn(self._scheduler, self._commit(batches)).on_error(self._failed)

    def _wants_more(self, rows_added: int, size_added: int, rows: int, size: int) -> bool:
        """Small checkpoints keep commits flowing. One may take more than its batch added, so the tail can shrink."""
        if size >= size_added + CHECKPOINT_BYTES:
            return False
        most_rows = rows_added + (FLUSH_ROWS if self._barriers else CHECKPOINT_ROWS)
        return rows < CHECKPOINT_ROWS or (rows < most_rows and self._checkpoint_is_due())

    async def _commit(self, batches: list[Batch]) -> None:
        for script, following in pairwise([*map(Script, batches), None]):
            assert script is not None
            started, pause = self._scheduler.now(), 5 * MILLISECOND
            while not self._closed:
                try:
                    await self._write(script, following)
                except Transient:
                    if self._scheduler.now() > started + RETRY_FOR + RETRY_FOR_COMMITS * self._commit_time():
                        raise
                    await sleep(self._scheduler, pause)
                    pause = min(2 * pause, 250 * MILLISECOND)
                else:
                    self._on_committed(script.batch, self._scheduler.now() - started)
                    break
        self._busy = False
        self.wake()

    def _write(self, script: Script, following: Script | None) -> Promise[None]:
        if self._storage.namespaces > 1 and self._is_slow():
            return self._storage.shared_commits.commit(self._scheduler, script)
        return self._storage.write(partial(journal.commit, script=script, following=following))

    def _on_committed(self, batch: Batch, duration: int) -> None:
        checkpoint = batch.checkpoint
        rows = sum(len(writes.saved) for writes in checkpoint.writes) if checkpoint else 0
        size = len(batch.changes) + sum(len(data) for writes in batch.large for _, data in writes.saved)
        self._committed(Commit(batch.number, size, duration, rows))
        if self._closed:
            return
        effects, self._in_flight = self._in_flight or [], None
        for effect in effects:
            effect()
        if checkpoint is not None:
            self._in_tables = checkpoint.through
            self._written.append(checkpoint)
            self._retire()
            while self._barriers and self._barriers[0][0] <= self._in_tables:
                self._barriers.popleft()[1].set()

    def _retire(self) -> None:
        while self._written and self._written[0].through <= next(iter(self._pins.values()), self._in_tables):
            self.tail.retire(self._written.popleft())
