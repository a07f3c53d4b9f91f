"""Puts a node's supervision tree together, and runs one on real sockets until it is told to stop."""

import gc
import logging
import os
import signal
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Callable
from functools import partial

import trio

from orbit.actors.node.ownership import HAND_OVER_WITHIN, OwnershipActor
from orbit.actors.node.state import NodeState
from orbit.actors.runtime.actor import Link
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.promise import Promise, spawn
from orbit.actors.runtime.scheduler import SECOND, TrioScheduler
from orbit.actors.runtime.supervisor import Budget, ChildSpec, StartChild, Strategy, Supervisor
from orbit.actors.storage.on_loop import PersistenceActor
from orbit.actors.storage.on_thread import ThreadedDatabaseWorker
from orbit.actors.storage.persistence import QUERY_ROLES, ROLES, DatabaseWorker, Role
from orbit.domain.memory import DEFAULT_BUDGET
from orbit.net.api.dispatch import Api
from orbit.net.transport.bridge import settled
from orbit.net.transport.group import Group
from orbit.net.transport.listener import Listener
from orbit.store.database import Database, Session

log = logging.getLogger(__name__)

WRITE_SECONDS = 6.5  # A commit of 5 s is slow. One that takes longer than this is taken for a lost connection.
_MACOS_OPEN_MAX = 10_240


class Node:
    """Everything but the listener. `failed` settles if the tree runs out of restarts."""

    def __init__(self, node_state: NodeState, start_database_worker: Callable[[Role, Link], DatabaseWorker]) -> None:
        self.node_state = node_state
        self.failed: Promise[None] = Promise()
        dispatcher = Dispatcher(node_state.scheduler, node_state.scheduler.now)

        def start(role: Role, link: Link) -> DatabaseWorker:
            database_worker = node_state.storage.database_workers[role] = start_database_worker(role, link)
            return database_worker

        children = [ChildSpec(role, partial(start, role), SECOND // 4) for role in ROLES]
        children.append(
            ChildSpec(
                "ownership", partial(OwnershipActor, dispatcher, node_state=node_state), HAND_OVER_WITHIN + SECOND
            )
        )
        self.root = Supervisor(dispatcher, self.failed.fail, Strategy.REST_FOR_ONE, Budget(), children)
        self.api = Api(node_state, self.root)


def session_for(database: Database, node_state: NodeState, role: Role) -> Session:
    if role == "persistence":  # MySQL drops a frozen writer, and its locks, before another node needs them.
        idle_seconds = max(1, node_state.member.lease // SECOND - 1)
        return Session(database, timeout=WRITE_SECONDS, idle_seconds=idle_seconds, monotonic=node_state.scheduler.now)
    return Session(database, read_only=True, timeout=5 if role == "lookups" else 20, monotonic=node_state.scheduler.now)


async def serve(
    database: Database,
    bound: socket.socket,
    address: str,
    worker_lease: int,
    tls: ssl.SSLContext | None = None,
    peer_tls: ssl.SSLContext | None = None,
    on_ready: Callable[[], None] = lambda: None,
    memory: int = DEFAULT_BUDGET,
    group: Group | None = None,
) -> None:
    """Returns after SIGTERM or SIGINT, within the sum of the children's deadlines."""
    _tune_process()
    scheduler = TrioScheduler()
    node_state = NodeState(scheduler, os.urandom, address, worker_lease, memory)
    node_state.collect_garbage = gc.collect

    def start_database_worker(role: Role, link: Link) -> DatabaseWorker:
        kind = ThreadedDatabaseWorker if database.blocks or role in QUERY_ROLES else PersistenceActor
        return kind(scheduler, session_for(database, node_state, role), link)

    node = Node(node_state, start_database_worker)

    async def announce() -> None:
        while not node_state.is_ready():
            await node_state.changed(SECOND)
        on_ready()

    async def stop_on_signal(signals: AsyncIterator[int]) -> None:
        await anext(signals)
        log.info("stopping")
        bound.close()  # Callers are refused from now on, and do not wait in the backlog for the process to end.
        if group is not None:
            group.leave()
        node.root.shut_down().when_done(node.failed.set)

    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(scheduler.run)
            nursery.start_soon(stop_on_signal, signals)
            listener = partial(Listener, nursery, bound, node.api, tls, peer_tls, group)
            node.root.actor_ref.tell(StartChild(ChildSpec("listener", listener, SECOND)))
            spawn(scheduler, announce()).on_error(node.failed.fail)
            try:
                await settled(node.failed)
            finally:
                node.root.kill()
                nursery.cancel_scope.cancel()


def _tune_process() -> None:
    import resource  # POSIX only, and `orbit.testing` imports this module.

    # A session's thread needs the GIL for moments at a time, and replies wait for it.
    sys.setswitchinterval(0.0001)
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    allowed, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS allows 256 at first, and refuses to raise that to its hard limit, which is infinite.
    wanted = _MACOS_OPEN_MAX if most_files == resource.RLIM_INFINITY else most_files
    if allowed != resource.RLIM_INFINITY and allowed < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most_files))
