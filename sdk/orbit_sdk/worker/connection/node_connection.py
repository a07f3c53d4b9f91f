"""The conversation with a node, carried on across as many connections as it takes."""

import logging
import random
import time
from itertools import cycle
from typing import NoReturn

import msgspec
import trio
from trio_websocket import WebSocketConnection

from orbit_sdk.credentials import Credentials
from orbit_sdk.wire import worker as wire
from orbit_sdk.worker.connection.websocket import ConnectionLost, open_websocket, refusal
from orbit_sdk.worker.protocol.lease import Lease
from orbit_sdk.worker.protocol.outstanding import Ledger
from orbit_sdk.worker.running.runner import Attempts

log = logging.getLogger("orbit.worker")

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.5
_CONNECT_TIMEOUT = 5.0
_MOST_PATIENCE = 3
_COMPLAIN_EVERY = 60.0
_PROGRESS_PER_FRAME = 250

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(wire.NodeFrame).decode


class Link:
    """`hello` is the last one sent, or else the model for the first."""

    def __init__(
        self, credentials: Credentials, hello: wire.Hello, lease: Lease, ledger: Ledger, attempts: Attempts
    ) -> None:
        self.hello = hello
        self.connected = False
        self.draining = False
        self.drained = False
        self.welcomes = 0
        self.busy_renewals = 0
        self._credentials = credentials
        self._tls = credentials.ssl_context() if any(url.startswith("https") for url in credentials.urls) else None
        self._lease = lease
        self._ledger = ledger
        self._attempts = attempts
        self._connection = trio.CancelScope()
        self._offers: list[int] = []
        self._asked_at: dict[int, float] = {}
        self._sequence = self._unanswered = 0
        self._renew_at = 0.0

    async def run(self) -> NoReturn:
        """Ends only by cancellation, or by raising `Refused`."""
        pause = _FIRST_PAUSE
        complained: dict[str, float] = {}
        urls = cycle(self._credentials.urls)
        while True:
            url, began, welcomes = next(urls), time.monotonic(), self.welcomes
            reason = await self._connect(url)
            now = time.monotonic()
            if self.welcomes > welcomes:
                complained.clear()
                if now - began > _LONGEST_PAUSE:
                    pause = _FIRST_PAUSE
            complaint = f"No connection to Orbit at {url}: {reason}. Still trying."
            complained = {text: at for text, at in complained.items() if now - at < _COMPLAIN_EVERY}
            if complained.setdefault(complaint, now) == now:
                log.warning("%s", complaint)
            waited = now - began if self.welcomes == welcomes and now < self._lease.stop_at else 0
            await trio.sleep(max(0, pause * random.uniform(0.3, 1) - waited))
            urgent = self._lease.length / 12 if now < self._lease.ends_at else _LONGEST_PAUSE
            pause = min(2 * pause, _LONGEST_PAUSE, urgent)

    def tick(self, now: float) -> None:
        """Drops a silent connection, and wakes the writer for whatever has fallen due."""
        if not self.connected:
            return
        ledger = self._ledger
        ledger.collect_progress()
        if now >= self._lease.silent_at:
            self._connection.cancel()
        elif now >= self._renew_at or ledger.progress or ledger.unsent or self.draining:
            ledger.outgoing.wake()

    async def _connect(self, url: str) -> str:
        """Holds one connection for as long as it lasts, and returns why it ended."""
        # With a lease to save, a node that does not answer must leave time to try another.
        hurried = time.monotonic() < self._lease.stop_at
        timeout = min(_CONNECT_TIMEOUT, max(0.3, self._lease.length / 12)) if hurried else _CONNECT_TIMEOUT
        # If none answers, they may be busy with a crowd of workers, and giving up at the same pace would keep them so.
        timeout *= min(1 + self._unanswered // len(self._credentials.urls), _MOST_PATIENCE)
        self._unanswered += 1
        try:
            with trio.move_on_after(timeout) as self._connection:
                async with open_websocket(url, self._credentials.token, self._tls) as socket:
                    await self._greet(socket)
                    self._connection.deadline, self._unanswered = float("inf"), 0
                    log.info("Connected to %s", url)
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(self._write, socket)
                        while True:
                            self._receive(_decode(await socket.get_message()))
        except ConnectionLost as error:
            self._unanswered = 0
            return str(error)
        finally:
            self.connected = self.drained = False
        return "it does not answer"

    async def _greet(self, socket: WebSocketConnection) -> None:
        # The previous connection is closed and its reader has ended, so no grant can arrive that `held` misses.
        held = self._ledger.start_connection()
        connection = self.hello.connection + 1
        self.hello = msgspec.structs.replace(self.hello, connection=connection, held=held, draining=self.draining)
        self._offers.clear()
        self._asked_at.clear()
        asked_at = time.monotonic()
        await _send(socket, self.hello)
        frame = _decode(await socket.get_message())
        if isinstance(frame, wire.Refusal):
            raise refusal(frame.code, frame.message)
        if not isinstance(frame, wire.Welcome):
            raise ConnectionLost("it did not answer hello with welcome")
        self._lease.set_terms(frame.lease_ms, frame.renew_every_ms)
        self._confirm(asked_at)
        # A slow welcome shortens the lease, but it shows that the link is not silent.
        self._lease.silent_at = min(self._lease.silent_at + time.monotonic() - asked_at, self._lease.stop_at)
        self._renew_at = asked_at + self._lease.renew_every
        self.welcomes += 1
        self.connected = True

    def _confirm(self, asked_at: float) -> None:
        # After a freeze the node may have given the old attempts away, and a new lease does not bring them back.
        self._attempts.enforce_lease(time.monotonic())
        self._lease.confirm(asked_at)

    def _receive(self, frame: wire.NodeFrame) -> None:
        match frame:
            case wire.Grants():
                self.hello = msgspec.structs.replace(self.hello, receipt=frame.receipt)
                self._attempts.start(frame.grants)
            case wire.Ack():
                self._ledger.acknowledge(frame.tokens)
            case wire.Noted():
                self._ledger.answer_note(frame)
            case wire.Offer():
                self._offers.append(frame.offer)
                self._ledger.outgoing.wake()
            case wire.Renewed() if frame.sequence in self._asked_at:
                self._confirm(self._asked_at[frame.sequence])
                self._asked_at = {number: at for number, at in self._asked_at.items() if number > frame.sequence}
                self.busy_renewals += bool(self._ledger.running)
            case wire.Cancel():
                self._attempts.cancel(frame.tokens)
            case wire.Drained():
                self.drained = True
            case wire.Refusal():
                raise refusal(frame.code, frame.message)

    async def _write(self, socket: WebSocketConnection) -> None:
        """The only sender, since a send that is cancelled half-way breaks the stream. Urgent frames go first."""
        ledger = self._ledger
        drain_sent = False
        while True:
            ledger.collect_reports()
            ledger.collect_notes()
            now = time.monotonic()
            if now >= self._renew_at or ledger.progress:
                await _send(socket, self._next_renewal(now))
            if self.draining and not drain_sent:
                drain_sent = True
                await _send(socket, wire.Drain())
            while self._offers:
                offer = self._offers.pop(0)
                if not self.draining and time.monotonic() < self._lease.stop_at:
                    await _send(socket, wire.Accept(offer))
            while ledger.unsent_notes:
                await _send(socket, ledger.unsent_notes.popleft())
            if ledger.unsent:
                await _send(socket, wire.Reports(ledger.next_frame_of_reports()))
            if not (ledger.unsent or ledger.progress):
                await ledger.outgoing.wait()

    def _next_renewal(self, now: float) -> wire.Renew:
        self._sequence += 1
        self._asked_at[self._sequence] = now
        self._renew_at = now + self._lease.renew_every
        unsent = self._ledger.progress
        tokens = list(unsent)[:_PROGRESS_PER_FRAME]
        return wire.Renew(self._sequence, tuple(wire.Progress(t, msgspec.Raw(unsent.pop(t))) for t in tokens))


async def _send(socket: WebSocketConnection, frame: wire.WorkerFrame) -> None:
    await socket.send_message(_encode(frame).decode())
