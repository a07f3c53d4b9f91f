"""One seed: set up, storm, calm, and a last audit."""

import logging
from contextlib import closing
from unittest.mock import patch

from orbit.actors.runtime import dispatcher
from orbit.actors.runtime.scheduler import MILLISECOND, SECOND
from orbit.actors.storage import group_commit, persistence
from orbit.actors.workflows import instance, workflows
from orbit.domain import memory, values
from orbit.domain.code import driving
from orbit.domain.code import run as code_run
from orbit.domain.permits import matching
from orbit.domain.workflows import run as weave
from orbit.store import pages, queries, tail
from orbit_sdk.code import drives, turns
from tests.simulation import audit, drill
from tests.simulation.database import Server
from tests.simulation.faults import Faults
from tests.simulation.nodes import Cluster
from tests.simulation.tenant import Tenant
from tests.simulation.world import Alarms, World

ACTIONS = 22
CALM_LEASES = 40
BLOCKED_EVERY = 50  # One seed in this many has thousands of blocked lanes, since it costs as much as several others.

# Small limits make a short run take the paths that a large, busy node does.
KNOBS = [
    (group_commit, "TAIL_AGE", [0, 5 * MILLISECOND, 200 * MILLISECOND, 20 * SECOND]),
    (group_commit, "TAIL_ROWS", [2, 20]),
    (group_commit, "CHECKPOINT_ROWS", [1, 5]),
    (group_commit, "FLUSH_ROWS", [1, 5]),
    (group_commit, "SHORT_TAIL_ROWS", [0]),
    (tail, "LARGE_RECORD_BYTES", [0, 400]),
    (pages, "FEWEST_RECORDS", [1, 1, 2]),
    (pages, "MOST_RECORDS", [1, 3]),
    (pages, "PAGES_PER_QUERY", [1]),
    (group_commit, "BATCH_BYTES", [300]),
    (group_commit, "TAIL_BYTES", [2000, 50_000]),
    (group_commit, "CHECKPOINT_BYTES", [1, 10_000]),
    (group_commit, "SLOW_COMMIT", [-1]),
    (memory, "ALWAYS_ROOM_FOR", [1, 3]),
    (queries, "PAGE_BYTES", [1, 20_000]),
    (workflows, "MOST_RESIDENT", [1, 3]),
    (workflows, "PER_TURN", [1, 2]),
    (workflows, "IDLE_FOR", [0, SECOND]),
    (workflows, "LOAD_BYTES", [1, 2000]),
    (workflows, "MOST_RESIDENT_BYTES", [1, 3000]),
    (values, "INPUT_BYTES_AT_ONCE", [1]),
    (queries, "FEW_KEYS", [0]),
    (queries, "LARGE_ROW_BYTES", [0, 300]),
    (queries, "LARGE_ROWS_PER_QUERY", [1, 2]),
    (persistence, "MOST_WAITING_QUERIES", [1]),
    (matching, "PER_TURN", [1, 2]),
    (instance, "ITEMS_PER_READ", [1, 2]),
    (weave, "WORK_PER_TURN", [1, 3]),
    (queries, "HEADERS_PER_QUERY", [1, 3]),
    (dispatcher, "TURNS_PER_SLICE", [1, 3]),
    (code_run, "PAGE_ENTRIES", [1, 4]),
    (driving, "NEWS_PER_DRIVE", [1, 2, 1000]),
    (turns, "ENTRIES_PER_TURN", [1, 3, 1000]),
    (drives, "MOST_KEPT", [0, 1, 100]),
]


def simulate(seed, verbose=False):
    world, blocks_lanes = World(seed, verbose), seed % BLOCKED_EVERY == 0
    with world.closers as stack:
        for module, name, choices in KNOBS:
            if world.chance(0.5) and not (blocks_lanes and module is queries):  # Reading them row by row is slow.
                stack.enter_context(patch.object(module, name, world.random.choice(choices)))
                world.show(f"{name} = {getattr(module, name)}")
        log = logging.getLogger("orbit")
        stack.enter_context(patch.multiple(log, handlers=[Alarms(world)], propagate=False))
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)  # Log lines are part of the digest, and other tests change the level.
        server = Server(world)
        stack.enter_context(closing(server.sqlite))
        story = world.spawn(_story(world, server, blocks_lanes))
        try:
            ended = world.scheduler.run_until(lambda: story.done or world.violations, 4 * CALM_LEASES * world.lease)
            world.require(ended, "all work finishes", "the run itself is stuck")
        except Exception as error:
            world.crashed("the scheduler", error)
    return world


async def _story(world, server, blocks_lanes):
    cluster = Cluster(world, server)
    tenants = [
        Tenant(world, cluster, name)
        for name in ["red", "blue", "green"][: world.random.choice([1, 1, 1, 1, 1, 2, 2, 3])]
    ]
    server.on_commit = lambda namespace, *batch: tenants[namespace - 1].witness.commit(*batch)
    for _ in range(world.random.randint(1, 3)):
        cluster.start()
    faults = Faults(world, cluster, tenants)
    for tenant in tenants:
        await tenant.set_up()
    if blocks_lanes:
        await tenants[0].block_lanes()
    await _storm(world, server, tenants, faults)
    await _calm(world, tenants, faults)
    await tenants[0].cancel_blocked()
    if len(cluster.living()) > 1 and not server.delayed_writes and world.chance(0.15):
        await drill.fail_over(world, cluster, tenants[0])
    for number, tenant in enumerate(tenants, 1):
        await audit.namespace(world, cluster, tenant, number)
    world.require(world.counts["task SUCCEEDED"], "some work gets done", world.counts)


async def _storm(world, server, tenants, faults):
    """Things come in bursts, since races need neighbours."""
    choice, length = world.random.choice, world.leases(0.4, 1.6)
    server.write_faults, server.read_faults = choice([0, 0.02, 0.15]), choice([0, 0, 0.01, 0.05])
    world.stormy = True
    bursts = [world.random.randrange(length) for _ in range(world.random.randint(3, 20))]
    events = [choice(tenants).act for _ in range(ACTIONS)] + [faults.strike] * world.random.randint(1, 10)
    for event in events:
        at = choice(bursts) + world.random.randrange(choice([10, 10, 300]) * MILLISECOND)
        world.scheduler.call_later(at, lambda event=event: world.spawn(event()))
    await world.sleep(length + 300 * MILLISECOND)
    world.stormy = False
    world.note("calm")


async def _calm(world, tenants, faults):
    give_up_at = world.now() + CALM_LEASES * world.lease
    for tenant in tenants:
        await tenant.prove_alive()
    while world.now() < give_up_at:
        if not faults.under_way and all(tenant.is_done() for tenant in tenants):
            return
        for tenant in tenants:
            await tenant.tidy()
        await world.sleep(world.lease // 8)
    world.require(False, "all work finishes", *(f"\n{each}" for t in tenants for each in t.unfinished()))
