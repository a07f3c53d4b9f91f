"""With all work finished, the owner must hold nothing, and the tables must say what the journal said."""

from functools import partial

from orbit.store import queries
from orbit.store.selection import Selection
from tests.simulation import code_checks

SETTLING_LEASES = 4


async def namespace(world, cluster, tenant, number):
    """A lost worker's permits come back only when its lease ends, so this allows some time."""
    for _ in range(8 * SETTLING_LEASES):
        await tenant.tidy()
        await tenant.call("GET", "/v1/tasks?limit=1")  # A list brings the tables up to date.
        leftovers = _leftovers(cluster, tenant)
        if not leftovers:
            break
        await world.sleep(world.lease // 8)
    else:
        world.require(False, "all permits come back", leftovers)
    code_checks.check_passed_on(tenant.witness)
    for table, records in tenant.witness.committed.items():
        keys = cluster.server.run(partial(queries.ids, namespace=number, selection=Selection(table, 100_000)))
        stored = cluster.server.run(partial(queries.fetch, namespace=number, table=table, keys=keys))
        wrong = [(stored.get(key), records.get(key)) for key in stored | records if stored.get(key) != records.get(key)]
        world.require(not wrong, "the tables match the journal", table.name, wrong)


def _leftovers(cluster, tenant):
    contexts = [context for host in cluster.living() for context in host.contexts() if context.name == tenant.name]
    if len(contexts) != 1:
        return {"owners": len(contexts)}
    [context] = contexts
    permits = context.refs["permits"].actor_inbox.actor._permits
    lines = permits.waiting.queues.values()
    loads = [len(host.contexts()) for host in cluster.living()]
    held = {
        "namespaces to hand to an idle node": max(loads) - min(loads) > 1,
        "unfinished work": tenant.witness.unfinished(),
        "namespace permits": permits.running,
        "queue permits": [line.settings for line in lines if line.running or line.pending],
        "waiting counts": [line.settings for line in lines if line.delayed or any(line.ready)],
        "worker slots": [seat.holder for seat in permits.workers.values() if seat.taken],
        "mutex keys": permits.waiting.mutexes.holders,
        "tickets": permits.waiting.ready or permits.waiting.delayed,
        "backlog": {queue: size for queue, size in context.backlog.sizes.items() if size},
        "instances": {name: count for name, count in context.unfinished.items() if count},
        "inbox": context.refs["workflow"].actor_inbox.actor._inbox.waiting,
        "reports": [w.unacknowledged for w in tenant.witness.workers if w.process.alive and w.unacknowledged],
        "records outside the tables": not context.records.group_commit.flushed().done,
    }
    return {name: value for name, value in held.items() if value}
