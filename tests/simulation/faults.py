"""Faults of processes and links. Each is a story that ends with the damage repaired."""

from functools import partial

from orbit.actors.runtime.scheduler import MILLISECOND
from orbit.actors.storage.persistence import ROLES
from orbit.domain import memory
from orbit.store.sql import literal
from tests.simulation.database import UNKNOWN_CODES
from tests.simulation.world import Injected

# More would spend a restart budget, and rightly park the namespace.
MOST_CRASHES = 4


class Faults:
    def __init__(self, world, cluster, tenants):
        self._world, self._cluster, self._tenants = world, cluster, tenants
        self._choice = world.random.choice
        self._crashes = 0
        self.under_way = 0
        on_nodes = [self._kill, self._freeze, self._stop, self._outage, self._crash_actor, self._crash_service]
        on_workers = [
            self._kill_worker,
            self._freeze_worker,
            self._drain_worker,
            self._harm_connection,
            self._duplicate,
        ]
        every = [
            partial(self._on_node, fault) for fault in [*on_nodes, self._freeze, self._lose_fence, self._fill_memory]
        ]
        every += [partial(self._slow, "commit_time"), partial(self._slow, "read_time"), self._refuse]
        every += [partial(self._on_worker, fault) for fault in [*on_workers, self._harm_connection]]
        # Leaving kinds out lets the others go deeper than they do in a storm of everything.
        self._kinds = world.random.sample(every, world.random.randint(2, len(every)))
        self._aftershocks = [self._kill, self._freeze, self._freeze, self._stop, self._outage]
        cluster.server.on_claim = lambda address: self._strike_soon(cluster.hosts[address])

    async def strike(self, kind=None):
        self.under_way += 1
        await (kind or self._choice(self._kinds))()
        self.under_way -= 1

    def _strike_soon(self, host):
        """A node that is starting or taking over is at its most delicate, and chance alone would seldom hit it."""

        async def aftershock():
            await self._world.sleep(self._world.random.randrange(self._choice([2, 15]) * MILLISECOND))
            await self._on_node(self._choice(self._aftershocks), [host])

        if self._world.stormy and self._world.chance(0.2):
            self._world.spawn(self.strike(aftershock))

    async def _on_node(self, fault, among=None):
        hosts = [host for host in among or self._cluster.living() if host.is_running()]
        if hosts:
            owners = [host for host in hosts if host.contexts()]
            host = self._choice(owners if owners and self._world.chance(0.7) else hosts)
            self._world.note("node " + fault.__name__.strip("_"), host.address)
            await fault(host)

    async def _on_worker(self, fault):
        workers = [worker for tenant in self._tenants for worker in tenant.witness.workers]
        if workers := [worker for worker in workers if worker.process.alive and not worker.process.frozen]:
            worker = self._choice(workers)
            self._world.note(fault.__name__.strip("_"), worker.process.name)
            await fault(worker)

    def _a_while(self):
        return self._world.leases(0, self._choice([0.02, 0.3, 0.3, 1.3]))

    async def _kill(self, host):
        host.die(silently=self._world.chance(0.3))
        await self._replace(host)

    async def _stop(self, host):
        await host.stop()
        await self._replace(host)

    async def _replace(self, host):
        await self._world.sleep(self._a_while())
        self._strike_soon(self._cluster.start(self._choice([host.address, None])))

    async def _freeze(self, host):
        host.process.frozen = True
        await self._world.sleep(self._a_while())
        host.process.thaw()

    async def _outage(self, host):
        duration, silent = self._a_while(), self._world.chance(0.5)
        for each in self._choice([[host], self._cluster.living()]):
            each.route.down_until, each.route.silent = self._world.now() + duration, silent
        await self._world.sleep(duration)

    async def _slow(self, what):
        self._world.note("slow " + what)
        setattr(self._cluster.server, what, self._world.leases(0.005, self._choice([0.02, 0.16])))
        await self._world.sleep(self._a_while())
        setattr(self._cluster.server, what, 0)

    async def _refuse(self):
        refusing, what = self._cluster.server.refusing, self._choice(["reader", "writer", "commit"])
        self._world.note("refusing " + what)
        refusing[what] = self._choice(UNKNOWN_CODES)
        await self._world.sleep(self._a_while())
        refusing.pop(what, None)

    async def _fill_memory(self, host):
        host.node_state.memory = memory.IN_MOTION + self._world.random.randrange(20 * memory.TASK_BYTES)
        await self._world.sleep(self._world.leases(0.2, 2))
        host.node_state.memory = memory.DEFAULT_BUDGET

    async def _lose_fence(self, host):
        which = self._choice(["id", self._world.random.randint(1, len(self._tenants))])
        self._cluster.server.query(
            f"UPDATE orbit_namespaces SET epoch=epoch+1 WHERE id={which} AND node={literal(host.node_state.member.id)}"
        )

    async def _crash_actor(self, host):
        """Strikes some messages later, which is often half-way through a turn."""
        if host.contexts() and self._may_crash():
            dispatcher, fuse = self._choice(host.contexts()).dispatcher, iter(range(self._world.random.randrange(40)))

            def tap(actor, message):
                if next(fuse, None) is None and self._world.stormy:
                    dispatcher.tap = None
                    raise Injected

            dispatcher.tap = tap

    async def _crash_service(self, host):
        children = dict(host.node.root.children())
        if (child := children.get(self._choice([*ROLES, "ownership"]))) and self._may_crash():
            host.process.call_soon(partial(getattr(child, "crash", child.link), Injected()))

    def _may_crash(self):
        self._crashes += 1
        return self._crashes <= MOST_CRASHES

    async def _kill_worker(self, worker):
        worker.kill()

    async def _freeze_worker(self, worker):
        worker.process.frozen = True
        await self._world.sleep(self._a_while())
        worker.thaw()

    async def _drain_worker(self, worker):
        worker.drain()

    async def _harm_connection(self, worker):
        if connection := worker.connection:
            pipe = self._choice([connection.up, connection.down])
            match self._choice(["cut", "silence", "stall"]):
                case "cut":
                    pipe.silent = self._world.chance(0.5)
                    connection.cut()
                case "silence":
                    pipe.silent = True
                case "stall":
                    pipe.clear_at = max(pipe.clear_at, self._world.scheduler.now() + self._a_while())

    async def _duplicate(self, worker):
        worker.repeat_reports()
