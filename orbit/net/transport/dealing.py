"""Passes the connections of a supervisor's public port to its processes, over a Unix socket to each.

A process asks for one connection at a time, so one that is starting, full or frozen is given no more. Each connection
goes to a random one of those that ask. Letting them all accept on the port would not do: the kernel favours an idle
process, and a caller that dials again is looking for the busy one.
"""

import logging
import random
import socket
from array import array
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio
from trio.socket import SocketType

log = logging.getLogger(__name__)

ASK, ALIVE = b"?", b"."
SILENT_SECONDS = 30

Accept = Callable[[], Awaitable[SocketType]]


async def keep_trying(accept: Accept) -> SocketType:
    while True:
        try:
            return await accept()
        except OSError as error:  # Most often, no file descriptor is free.
            log.warning("cannot accept a connection: %s", error)
            await trio.sleep(0.1)


async def accept_from(listening: SocketType) -> SocketType:
    return (await listening.accept())[0]


class Dealer:
    """The supervisor's side."""

    def __init__(self) -> None:
        self._asking: set[SocketType] = set()
        self._idle = trio.lowlevel.ParkingLot()

    async def run(self, public: SocketType) -> None:
        while True:
            with await keep_trying(lambda: accept_from(public)) as accepted:
                await self._deal(accepted)

    async def listen_to(self, channel: SocketType) -> None:
        """Returns if the process stays silent. Seconds are counted singly, so a pause of the whole machine is one."""
        silent = 0
        try:
            while silent < SILENT_SECONDS:
                silent += 1
                with trio.move_on_after(1), suppress(ConnectionError):
                    said = await channel.recv(64)
                    if not said:  # It is stopping.
                        await trio.sleep_forever()
                    silent = 0
                    if ASK in said:
                        self._asking.add(channel)
                        self._idle.unpark()
        finally:
            self._asking.discard(channel)

    async def _deal(self, accepted: SocketType) -> None:
        while True:
            while not self._asking:
                await self._idle.park()
            channel = random.choice(list(self._asking))
            self._asking.remove(channel)
            with suppress(OSError, trio.ClosedResourceError):  # That process is ending.
                await channel.sendmsg([ASK], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", [accepted.fileno()]))])
                return


class Dealt:
    """A process's side."""

    def __init__(self, channel: SocketType) -> None:
        self._channel = channel
        self._sending = trio.Lock()

    async def accept(self) -> SocketType:
        await self._say(ASK)
        descriptors = array("i")
        data, passed, _, _ = await self._channel.recvmsg(1, socket.CMSG_LEN(descriptors.itemsize))
        if not data:  # This process is stopping, or its supervisor is gone.
            await trio.sleep_forever()
        descriptors.frombytes(b"".join(part for _, _, part in passed))
        if not descriptors:
            raise OSError("no file descriptor is free")
        return trio.socket.from_stdlib_socket(socket.socket(fileno=descriptors[0]))

    async def show_life(self) -> None:
        while True:
            await self._say(ALIVE)
            await trio.sleep(1)

    async def _say(self, word: bytes) -> None:
        async with self._sending:
            with suppress(ConnectionError):
                await self._channel.send(word)
