"""Sends submits and starts, merged or in bulk, until each is accepted or refused."""

from collections.abc import Sequence
from copy import copy

from msgspec import Struct

from orbit_sdk.client.merging.merger import Merger
from orbit_sdk.client.runtimes import Promise
from orbit_sdk.client.transport.pool import read
from orbit_sdk.client.transport.retries import Retries, last_word
from orbit_sdk.errors import InvalidArgument, OrbitError, ResourceExhausted, TooLarge, Unavailable, from_api_error
from orbit_sdk.wire.common import MAX_BATCH, Receipt, Receipts

# Well under the request limit, so that one batch neither hogs a node nor outlasts the timeout on a slow link.
BATCH_BYTES = 4 << 20

Answer = Receipt | OrbitError


class Submission(Struct, gc=False):
    body: bytes
    promise: Promise


class Created(Struct):
    id: str


class Admitter(Merger[Submission]):
    max_lanes = 4

    def take(self) -> list[Submission]:
        calls: list[Submission] = []
        queue, size = self.queue, 0
        while queue and len(calls) < MAX_BATCH:
            call = queue.popleft()
            if call.promise.done():
                continue
            size += len(call.body)
            if calls and size > BATCH_BYTES:
                queue.appendleft(call)
                break
            calls.append(call)
        return calls

    async def carry(self, calls: list[Submission]) -> None:
        for call, answer in zip(calls, await self._post([call.body for call in calls]), strict=True):
            call.promise.resolve(answer)

    async def admit(self, body: bytes) -> Receipt:
        """Sends one item in the company of whatever else is ready."""
        runtime, retries, failure = self.pool.runtime, None, None
        while True:
            call = Submission(body, runtime.promise())
            if not (runtime.blocking and await self.carry_alone(call)):
                self.enqueue(call)
            answer: Answer = await call.promise.wait()
            if isinstance(answer, Receipt):
                return answer
            retries = retries or Retries(self.pool)
            failure = last_word(failure, answer)
            if not await retries.pause(answer):
                raise failure

    async def admit_all(self, bodies: Sequence[bytes]) -> list[Answer]:
        """Sends batch after batch, so that the items keep their order unless one has to be sent again."""
        answers: list[Answer] = []
        while len(answers) < len(bodies):
            start = len(answers)
            batch = bodies[start : start + MAX_BATCH]
            while len(batch) > 1 and sum(map(len, batch)) > BATCH_BYTES:
                batch = batch[: len(batch) // 2]
            settled, fatal = await self._admit_batch(batch)
            answers += settled
            if fatal:
                answers += [copy(fatal) for _ in range(len(bodies) - len(answers))]
        return answers

    async def _admit_batch(self, bodies: Sequence[bytes]) -> tuple[list[Answer], OrbitError | None]:
        """Also returns the error of the request as a whole, if that was the last word."""
        answers: dict[int, Answer] = {}
        unsettled: Sequence[int] = range(len(bodies))
        retries = Retries(self.pool)
        while True:
            fatal = None
            try:
                replies = await self._post([bodies[index] for index in unsettled])
            except OrbitError as error:
                fatal, replies = error, [copy(error) for _ in unsettled]
            for index, reply in zip(unsettled, replies, strict=True):
                earlier = answers.get(index)
                if isinstance(earlier, OrbitError) and isinstance(reply, OrbitError):
                    reply = last_word(earlier, reply)
                answers[index] = reply
            passing = {
                index: reply
                for index, reply in zip(unsettled, replies, strict=True)
                if isinstance(reply, (Unavailable, ResourceExhausted))
            }
            if len(passing) < len(unsettled):
                retries.reset()
            unsettled = list(passing)
            if not passing or not await retries.pause(passing[unsettled[0]]):
                return list(answers.values()), fatal

    async def _post(self, bodies: list[bytes]) -> list[Answer]:
        request = b'{"%bs":[%b]}' % (self.kind.noun.encode(), b",".join(bodies))
        try:
            reply = await self.pool.exchange("POST", f"{self.kind.path}/batch", request)
        except (InvalidArgument, TooLarge) as error:
            # One item has spoilt the whole request, or a proxy has a lower limit than the node.
            if len(bodies) == 1:
                return [error]
            half = len(bodies) // 2
            first = await self._post(bodies[:half])
            try:
                return first + await self._post(bodies[half:])
            except OrbitError as later:  # It says nothing of the first half, which has had its answers.
                return [*first, *(copy(later) for _ in bodies[half:])]
        receipts: list[Receipt] = read(reply, Receipts).items
        if len(receipts) != len(bodies):
            raise OrbitError(f"The node answered {len(receipts)} of {len(bodies)} items.")
        return [receipt if receipt.error is None else from_api_error(receipt.error) for receipt in receipts]
