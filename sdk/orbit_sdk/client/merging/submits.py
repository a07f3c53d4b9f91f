"""Sends submits and starts, merged or in bulk, until each is accepted or refused."""

from collections.abc import Sequence
from copy import copy

from msgspec import Struct

from orbit_sdk.client.merging.merger import Merger
from orbit_sdk.client.runtimes import Promise
from orbit_sdk.client.transport.pool import read
from orbit_sdk.client.transport.retries import Retries, error_to_report
from orbit_sdk.errors import InvalidArgument, OrbitError, ResourceExhausted, TooLarge, Unavailable, from_api_error
from orbit_sdk.wire.common import MAX_BATCH, Receipt, Receipts

# Well under the request limit, so that one batch neither blocks a node for long nor times out on a slow link.
BATCH_BYTES = 4 << 20

Answer = Receipt | OrbitError


class Submission(Struct, gc=False):
    body: bytes
    promise: Promise


class SubmitMerger(Merger[Submission]):
    max_senders = 4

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

    async def send(self, calls: list[Submission]) -> None:
        for call, answer in zip(calls, await self._post([call.body for call in calls]), strict=True):
            call.promise.resolve(answer)

    async def admit(self, body: bytes, alone: bool = False) -> Receipt:
        """Sends one item, in a batch with any others that are queued unless it goes `alone`, and retries it."""
        runtime, retries, failure = self.pool.runtime, None, None
        while True:
            call = Submission(body, runtime.promise())
            if alone:
                await self._send_or_fail([call])
            elif not (runtime.blocking and await self.send_directly(call)):
                self.enqueue(call)
            answer: Answer = await call.promise.wait()
            if isinstance(answer, Receipt):
                return answer
            retries = retries or Retries(self.pool)
            failure = error_to_report(failure, answer)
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
            batch_answers, request_error = await self._admit_batch(batch)
            answers += batch_answers
            if request_error:
                answers += [copy(request_error) for _ in range(len(bodies) - len(answers))]
        return answers

    async def _admit_batch(self, bodies: Sequence[bytes]) -> tuple[list[Answer], OrbitError | None]:
        """Retries the items that may yet be accepted. Also returns the last request's error, if it failed whole."""
        answers: dict[int, Answer] = {}
        pending: Sequence[int] = range(len(bodies))
        retries = Retries(self.pool)
        while True:
            request_error = None
            try:
                replies = await self._post([bodies[index] for index in pending])
            except OrbitError as error:
                request_error, replies = error, [copy(error) for _ in pending]
            for index, reply in zip(pending, replies, strict=True):
                earlier = answers.get(index)
                if isinstance(earlier, OrbitError) and isinstance(reply, OrbitError):
                    reply = error_to_report(earlier, reply)
                answers[index] = reply
            retryable = {
                index: reply
                for index, reply in zip(pending, replies, strict=True)
                if isinstance(reply, (Unavailable, ResourceExhausted))
            }
            if len(retryable) < len(pending):
                retries.reset()
            pending = list(retryable)
            if not retryable or not await retries.pause(retryable[pending[0]]):
                return list(answers.values()), request_error

    async def _post(self, bodies: list[bytes]) -> list[Answer]:
        request = b'{"%bs":[%b]}' % (self.kind.noun.encode(), b",".join(bodies))
        try:
            reply = await self.pool.exchange("POST", f"{self.kind.path}/batch", request)
        except (InvalidArgument, TooLarge) as error:
            # One bad item failed the whole request, or a proxy has a lower limit than the node. Try each half.
            if len(bodies) == 1:
                return [error]
            half = len(bodies) // 2
            first = await self._post(bodies[:half])
            try:
                return first + await self._post(bodies[half:])
            except OrbitError as later:  # The first half already has its answers, so this applies only to the second.
                return [*first, *(copy(later) for _ in bodies[half:])]
        receipts: list[Receipt] = read(reply, Receipts).items
        if len(receipts) != len(bodies):
            raise OrbitError(f"The node answered {len(receipts)} of {len(bodies)} items.")
        return [receipt if receipt.error is None else from_api_error(receipt.error) for receipt in receipts]
