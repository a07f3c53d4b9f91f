"""Real nodes, each in a simulated process, and the way that requests reach them."""

import json
from functools import partial

from orbit.actors.node.state import NodeState
from orbit.actors.runtime.messages import ActorInfo
from orbit.actors.runtime.promise import Promise, resolved, spawn, within
from orbit.actors.runtime.supervisor import ChildSpec, StartChild
from orbit.net.http import FORWARDED, Forward, Request, encode
from orbit.node import Node, session_for
from tests.simulation.database import DatabaseWorker, Route
from tests.simulation.world import Process

REFUSED, NO_ANSWER = "connection refused", "no answer"


class Host:
    """A node, with this in the place of its listener."""

    def __init__(self, world, server, address):
        self.world, self.address = world, address
        self.process = process = Process(world, address)
        self.route = route = Route(server, process)
        self.node_state = node_state = NodeState(process, world.entropy, address, world.lease)
        route.member_id = node_state.member.id
        self.listening = self.stopping = False
        self.connections = {}  # What to call when they break
        self.node = Node(
            node_state, lambda role, link: DatabaseWorker(process, session_for(route, node_state, role), link)
        )
        self.node.root.actor_ref.tell(StartChild(ChildSpec("listener", self._listen)))
        self.node.failed.on_error(partial(world.crashed, address))

    def die(self, silently=False):
        """When a whole machine goes, nothing tells its peers."""
        self.process.alive = False
        if not silently:
            self.kill()

    def stop(self):
        self.stopping = True
        stopped = Promise()
        self.process.call_soon(lambda: self.node.root.shut_down().when_done(stopped.set))
        stopped.when_done(self.die)
        return stopped

    def is_running(self):
        return self.process.alive and not self.process.frozen and not self.stopping

    def contexts(self):
        return [ownership.context for ownership in self.node_state.ownerships.values() if ownership.context is not None]

    def _listen(self, link):
        self.listening = True
        return self

    def shut_down(self):
        return resolved(None)

    def kill(self):
        self.listening = False
        connections, self.connections = self.connections, {}
        for on_break in connections.values():
            on_break()

    def describe(self, name):
        return ActorInfo(name, "Listener")


class Cluster:
    def __init__(self, world, server):
        self.world, self.server = world, server
        self.hosts = {}
        self._started = 0

    def start(self, address=None):
        self._started += 1
        address = address or f"node-{self._started}"
        self.world.note("node start", address)
        host = self.hosts[address] = Host(self.world, self.server, address)
        return host

    def living(self):
        return [host for host in self.hosts.values() if host.process.alive]

    async def call(self, token, method, path, body=None, entry=None, patience=None):
        """Gives the status and the body. The status is None if no answer came."""
        request = Request(method, path.encode(), headers(token), b"" if body is None else encode(body))
        _, reply = await self.reach(request, handle, entry, patience)
        return (None, None) if reply is None else (reply.status, json.loads(reply.body))

    async def reach(self, request, serve, entry=None, patience=None):
        """Any node, and from there the owner. Gives the host that answered, and what `serve` gave."""
        living, avoid = self.living(), None
        patience = patience or self.world.lease // 3
        entry = entry or (self.world.random.choice(living) if living else None)
        for _ in range(2):
            host, reply = entry, await self._visit(entry, serve, request, avoid, patience)
            if not isinstance(reply, Forward):
                break
            forwarded = Request(request.method, request.target, {**request.headers, FORWARDED: b"1"}, request.body)
            avoid, host = reply.address, self.hosts[reply.address]
            reply = await self._visit(host, serve, forwarded, None, patience)
            if reply is not REFUSED:
                self.world.counts["forwarded"] += 1
                break
        return host, None if reply in (REFUSED, NO_ANSWER) else reply

    async def _visit(self, host, serve, request, avoid, patience):
        world, reply = self.world, Promise()
        await world.sleep(world.latency())
        if host is None or not host.listening:
            return REFUSED

        def begin():
            if not reply.done:
                served = spawn(host.process, serve(host.node.api, request, avoid))
                served.when_done(lambda: reply.settle(None if served.error else served.get(), served.error))

        host.connections[reply] = partial(reply.set, NO_ANSWER)
        host.process.call_soon(begin)
        answered = await within(world.scheduler, patience, reply)
        host.connections.pop(reply, None)
        return reply.get() if answered else NO_ANSWER


def handle(api, request, avoid):
    return api.handle(request, api.request_id(), avoid)


def headers(token):
    return {b"authorization": f"Bearer {token}".encode()}
