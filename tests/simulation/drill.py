"""In calm weather, with another node standing by, the loss of an owner must be brief and interrupt no handler."""

import math

from orbit.actors.runtime.promise import Promise, within
from orbit.actors.runtime.scheduler import MILLISECOND, SECOND

PROBE_EVERY = 400 * MILLISECOND


async def fail_over(world, cluster, tenant):
    owners = [host for host in cluster.living() for context in host.contexts() if context.name == tenant.name]
    task = await tenant.call("POST", "/v1/tasks", tenant.new_request(handler="slow"), tries=100)
    for host in cluster.living():  # After slow commits, leases take a few heartbeats to come back to their length.
        while host.node_state.commit_time > SECOND // 50:
            await world.sleep(SECOND)
    await world.sleep(world.leases(0.1, 0.35))  # Anywhere between two heartbeats
    if not tenant.witness.calls[task["id"]] or len(owners) != 1 or not owners[0].contexts():
        return
    workers = [worker.protocol for worker in tenant.witness.workers if worker.process.alive]
    if any(worker.draining or worker.outstanding.cancelled_by(math.inf) for worker in workers):
        return  # A handler that ignores cancellation makes its worker exit, with or without a failover.
    [owner], fault = owners, world.random.choice(["kill", "vanish", "freeze", "stop"])
    world.note("drill", fault, owner.address)
    if fault == "freeze":
        owner.process.frozen = True
    elif fault == "stop":
        owner.stop()
    else:
        owner.die(silently=fault == "vanish")
    allowed = SECOND if fault == "stop" else world.lease // 3
    served, standby = Promise(), world.random.choice([host for host in cluster.living() if host is not owner])
    for delay in range(PROBE_EVERY // 4, allowed, PROBE_EVERY):
        world.scheduler.call_later(delay, lambda: served.done or world.spawn(_probe(cluster, tenant, standby, served)))
    world.require(await within(world.scheduler, allowed, served), "service resumes in time", fault)
    await world.sleep(world.leases(0, 0.5))
    owner.process.thaw()
    while (stored := tenant.witness.tasks[task["id"]]).state == "RUNNING":
        await world.sleep(world.lease // 8)
    world.require(stored.state == "SUCCEEDED", "a failover interrupts no handler", fault, stored)


async def _probe(cluster, tenant, standby, served):
    status, _ = await cluster.call(tenant.token, "GET", "/v1/namespace", entry=standby)
    if status == 200:
        served.set()
