"""Keeps a connection open to one of the nodes, and moves frames between it and the protocol."""

import logging
import random
import time

import msgspec
import trio
from trio_websocket import WebSocketConnection

from orbit_sdk.credentials import Credentials
from orbit_sdk.websockets import MessageStream, receive_each
from orbit_sdk.wire.common import Redial
from orbit_sdk.wire.worker import NodeFrame
from orbit_sdk.worker.connection.search import OwnerSearch
from orbit_sdk.worker.connection.websocket import NotOwner, open_websocket
from orbit_sdk.worker.protocol.events import ConnectionLost
from orbit_sdk.worker.running.runner import HandlerRunner

log = logging.getLogger("orbit.worker")

_REPEAT_WARNING_AFTER = 60.0

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(NodeFrame).decode


class NodeConnection:
    def __init__(self, credentials: Credentials, runner: HandlerRunner) -> None:
        self._credentials, self._runner, self._protocol = credentials, runner, runner.protocol
        self._tls = credentials.ssl_context() if any(url.startswith("https") for url in credentials.urls) else None
        self._scope = trio.CancelScope()
        self._search = OwnerSearch(credentials.urls)
        self._warned_at: dict[str, float] = {}

    async def run(self) -> None:
        """Tries each URL in turn. Ends only by cancellation, or by raising `Refused`."""
        while True:
            self._protocol.connecting(time.monotonic())
            reason = "it does not answer"
            try:
                with trio.CancelScope() as self._scope:
                    await self._find_owner()
            except ConnectionLost as error:
                reason = str(error)
            finally:
                was_closed = self._protocol.state == "connected" and not self._scope.cancel_called
                pause = self._protocol.disconnected(time.monotonic(), random.random())
            self._warn(f"No connection to Orbit at {self._search.url}: {reason}. Still trying.")
            self._search.move_on(worth_another_try=was_closed)
            await trio.sleep(pause)

    def hang_up(self) -> None:
        self._scope.cancel()

    async def _find_owner(self) -> None:
        while True:
            began, offers = time.monotonic(), self._search.offers(self._protocol.lease.length)
            try:
                await self._connect(self._search.url, offers)
            except NotOwner as answer:
                if answer.where not in offers:
                    raise
                self._search.redial(answer.where, time.monotonic() - began)

    async def _connect(self, url: str, offers: list[Redial]) -> None:
        async with (
            open_websocket(url, self._credentials.token, self._tls, offers) as (socket, stream),
            trio.open_nursery() as nursery,
        ):
            stream.put(_encode(self._protocol.say_hello(time.monotonic())))
            await stream.catch_up()
            await self._receive(await socket.get_message())
            log.info("Connected to %s", url)
            self._warned_at.clear()
            self._search.begin()
            nursery.start_soon(self._write, socket, stream)
            await receive_each(socket, self._receive)

    async def _receive(self, message: str | bytes) -> None:
        frame, now = _decode(message), time.monotonic()
        for event in self._protocol.receive(frame, now):
            self._runner.handle(event)
        if self._protocol.has_frames(now):
            self._runner.outgoing.wake()

    async def _write(self, socket: WebSocketConnection, stream: MessageStream) -> None:
        """Frames leave as soon as there are any. This task only writes those that do not fit at once."""
        behind, outgoing = trio.lowlevel.ParkingLot(), self._runner.outgoing

        def write_what_fits() -> None:
            self._runner.collect()
            while not (stream.is_behind or socket.closed or self._scope.cancel_called) and (
                frames := self._protocol.take_frames(time.monotonic())
            ):
                for frame in frames:
                    stream.put(_encode(frame))
            if stream.is_behind:
                behind.unpark()

        outgoing.send = write_what_fits
        try:
            while True:
                write_what_fits()
                await (stream.catch_up() if stream.is_behind else behind.park())
        finally:
            outgoing.send = None

    def _warn(self, warning: str) -> None:
        now = time.monotonic()
        self._warned_at = {text: at for text, at in self._warned_at.items() if now - at < _REPEAT_WARNING_AFTER}
        if warning not in self._warned_at:
            self._warned_at[warning] = now
            log.warning("%s", warning)
