"""A node's place among the processes of one supervisor, and the pages that speak for all of them."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import trio
from msgspec.structs import replace
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from orbit.domain.base import Refused
from orbit.net.api.metrics.families import Families
from orbit.net.http import Request, Response, encode, error_response
from orbit.net.transport.forwarding import Forwarder, Unreached
from orbit_sdk.wire.common import ErrorReply

PROBE_SECONDS = 2
SCRAPE_SECONDS = 5
PARKED = "has a parked namespace"  # As a node's own `/readyz` words it


@dataclass(frozen=True)
class Group:
    """`channel` brings the public port's connections, and `loopback` takes those of the other processes.

    `ports` has every process's loopback port by its advertised address, in order. They reach each other there without
    TLS, so they need no name that resolves and no certificate that they trust.
    """

    channel: socket.socket
    loopback: socket.socket
    ports: dict[str, int]

    def leave(self) -> None:
        with suppress(OSError):
            self.channel.shutdown(socket.SHUT_RDWR)
        self.loopback.close()


async def answer_for_group(forwarder: Forwarder, request: Request, request_id: str) -> Response | bytes | None:
    """Any process may get a request to the public port, so a page about one process alone would say nothing."""
    path = request.target.partition(b"?")[0]
    if path == b"/readyz" and request.method in ("GET", "HEAD"):
        return _readiness(forwarder, await _ask_all(forwarder, request, PROBE_SECONDS), request_id)
    if path == b"/metrics" and request.method == "GET":
        replies = await _ask_all(forwarder, request, SCRAPE_SECONDS)
        # Of a token that was just revoked, only its namespace's owner may know.
        refusals = [reply for reply in replies.values() if reply.startswith(b"HTTP/1.1 4")]
        if refusals or not any(map(_succeeded, replies.values())):
            return max(refusals or replies.values()) or None
        return Response(200, generate_latest(_MergedMetrics(replies)), CONTENT_TYPE_PLAIN_0_0_4)
    return None


def _readiness(forwarder: Forwarder, replies: dict[int, bytes], request_id: str) -> Response:
    """As on a single node, a parked namespace is excused so long as another is served behind the same port."""
    faults = {number: _fault(reply) for number, reply in replies.items() if not _succeeded(reply)}
    ready = {address for number, address in enumerate(forwarder.siblings, 1) if number not in faults}
    node_state = forwarder.node_state
    owners = {node_state.member.address if each.mine else each.address for each in node_state.ownerships.values()}
    if faults and not (owners & ready and all(fault == PARKED for fault in faults.values())):
        reason = "; ".join(f"process {number} {fault}" for number, fault in faults.items())
        return error_response(Refused("UNAVAILABLE", reason), request_id)
    is_whole = all(_body(reply) == encode({"status": "ready"}) for reply in replies.values())
    return Response(200, encode({"status": "ready" if is_whole else "degraded"}))


def _fault(reply: bytes) -> str:
    if not reply:
        return "does not answer: it is starting, frozen or too busy"
    return msgspec.json.decode(_body(reply), type=ErrorReply).error.message.removeprefix("the node ")


async def _ask_all(forwarder: Forwarder, request: Request, seconds: float) -> dict[int, bytes]:
    """Responses by process number. A process that gave none has an empty one."""
    replies = dict.fromkeys(range(1, len(forwarder.siblings) + 1), b"")

    async def ask(number: int, address: str) -> None:
        with suppress(Unreached), trio.move_on_after(seconds):
            replies[number] = await forwarder.ask(address, replace(request, method="GET", body=b""))

    async with trio.open_nursery() as nursery:
        for number, address in enumerate(forwarder.siblings, 1):
            nursery.start_soon(ask, number, address)
    return replies


class _MergedMetrics:
    def __init__(self, replies: dict[int, bytes]) -> None:
        self._replies = replies

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        missing = Families()
        missing.add("orbit_node_ready", False)
        for number, reply in self._replies.items():
            page = text_string_to_metric_families(_body(reply).decode()) if _succeeded(reply) else missing.collect()
            for family in page:
                whole = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                for sample in family.samples:
                    whole.add_sample(sample.name, {**sample.labels, "process": str(number)}, sample.value)
        return merged.values()


def _succeeded(reply: bytes) -> bool:
    return reply.startswith(b"HTTP/1.1 200")


def _body(reply: bytes) -> bytes:
    return reply.partition(b"\r\n\r\n")[2]
