"""A slow database makes work slow, and one namespace's reads do not harm another. Time is virtual."""

from functools import partial
from itertools import chain
from statistics import median

import pytest

from orbit.actors.runtime.scheduler import SECOND
from orbit.store import provisioning
from orbit_sdk.wire.access import SCOPES
from tests.simulation.database import Server
from tests.simulation.nodes import Cluster
from tests.simulation.world import World


class Deployment:
    def __init__(self, nodes, *namespaces):
        self.world = world = World(0)
        world.lease = 30 * SECOND
        self.server = server = Server(world)
        server.on_commit, self.claims = lambda *batch: None, []
        server.on_claim = self.claims.append
        self.tokens = [
            server.run(lambda db, name=name: provisioning.bootstrap(db, name, "test", SCOPES, world.entropy))
            for name in namespaces
        ]
        self.cluster = Cluster(world, server)
        self.hosts = [self.cluster.start() for _ in range(nodes)]
        world.scheduler.advance(5 * SECOND)

    def send(self, method, path, body=None, namespace=0):
        return self.world.spawn(self.cluster.call(self.tokens[namespace], method, path, body, patience=60 * SECOND))

    def wait(self, reply):
        assert self.world.scheduler.run_until(lambda: reply.done, 120 * SECOND)
        return reply.get()


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("seconds", [1.6, 3.1, 5])
def test_slow_commits_fail_no_submit_and_move_no_namespace(nodes, seconds, caplog):
    orbit = Deployment(nodes, "shop")
    [owner] = [host for host in orbit.hosts if host.contexts()]
    [context], scheduler = owner.contexts(), orbit.world.scheduler
    orbit.server.commit_time = int(seconds * SECOND)

    replies, without_lease = [], 0
    for _ in range(90):
        replies.append(orbit.send("POST", "/v1/tasks", {"handler": "job"}))
        scheduler.advance(SECOND)
        without_lease += not context.owned()

    assert {orbit.wait(reply)[0] for reply in replies} == {201}
    assert (len(orbit.claims), owner.contexts()) == (1, [context])
    assert without_lease < 20  # Seconds in which workers' leases of 30 s are not renewed
    assert f"committing one row took {seconds:.1f} s" in caplog.text
    assert "its disk and its replicas" in caplog.text


def submit_in_turn(orbit, seconds):
    """Gives the status and the seconds of each namespace's submits. One is sent every second."""
    outcomes, scheduler, replies = [[] for _ in orbit.tokens], orbit.world.scheduler, []

    def note(namespace, reply, began):
        outcomes[namespace].append((reply.get()[0], (scheduler.now() - began) / SECOND))

    for second in range(seconds):
        namespace = second % len(outcomes)
        replies.append(reply := orbit.send("POST", "/v1/tasks", {"handler": "job"}, namespace))
        reply.when_done(partial(note, namespace, reply, scheduler.now()))
        scheduler.advance(SECOND)
    for reply in replies:
        orbit.wait(reply)
    return outcomes


def with_slow_commits(namespaces):
    orbit = Deployment(1, *(f"team-{number}" for number in range(namespaces)))
    submit_in_turn(orbit, namespaces)
    orbit.server.commit_time = 5 * SECOND
    orbit.world.scheduler.advance(30 * SECOND)
    return orbit


@pytest.mark.parametrize("namespaces", [1, 4, 20])
def test_slow_commits_take_no_longer_with_more_namespaces(namespaces):
    orbit = with_slow_commits(namespaces)

    statuses, seconds = zip(*chain(*submit_in_turn(orbit, 100)), strict=True)

    assert (set(statuses), len(orbit.claims)) == ({201}, namespaces)
    assert median(seconds) < 11  # The rest of the commit in flight, its own, and now and then a heartbeat


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE orbit_namespaces SET epoch=epoch+1 WHERE id=2",
        "UPDATE orbit_namespaces SET batch=0 WHERE id=2",
        "CREATE TRIGGER bar BEFORE INSERT ON orbit_journal WHEN NEW.namespace=2 BEGIN SELECT RAISE(ABORT, 'no'); END",
    ],
    ids=["fenced", "lost commits", "refused"],
)
def test_a_batch_that_cannot_commit_does_not_harm_those_that_share_its_transaction(harm):
    orbit = with_slow_commits(4)
    others = {context for context in orbit.hosts[0].contexts() if context.name != "team-1"}
    orbit.world.scheduler.call_later(20 * SECOND, lambda: orbit.server.query(harm))

    statuses = [{status for status, _ in own} for own in submit_in_turn(orbit, 60)]

    assert 503 in statuses.pop(1)
    assert statuses == [{201}] * 3
    assert others <= set(orbit.hosts[0].contexts())


def test_takeovers_are_quick_again_soon_after_commits_are():
    orbit = Deployment(2, "shop")
    [owner] = [host for host in orbit.hosts if host.contexts()]
    orbit.server.commit_time = 3 * SECOND
    orbit.world.scheduler.advance(30 * SECOND)
    orbit.server.commit_time = 0
    orbit.world.scheduler.advance(25 * SECOND)

    owner.die(silently=True)
    orbit.world.scheduler.advance(5 * SECOND)

    assert [len(host.contexts()) for host in orbit.cluster.living()] == [1]


def test_slow_lists_neither_delay_nor_restart_another_namespace():
    orbit = Deployment(1, "noisy", "quiet")
    for namespace in (0, 1):
        orbit.wait(orbit.send("GET", "/v1/queues", namespace=namespace))
    orbit.server.read_time, scheduler = SECOND // 10, orbit.world.scheduler
    lists = [orbit.send("GET", "/v1/tasks") for _ in range(1000)]
    scheduler.advance(SECOND)

    began = scheduler.now()
    assert orbit.wait(orbit.send("GET", "/v1/tasks", namespace=1))[0] == 200

    assert scheduler.now() - began < SECOND
    scheduler.advance(15 * SECOND)  # Retention reads in both.
    assert {reply.get()[0] for reply in lists if reply.done} == {200, 429}
    assert len(orbit.claims) == 2


def test_after_an_outage_the_owner_goes_first_and_notices_lost_commits():
    orbit = Deployment(2, "shop")
    [owner], world = [host for host in orbit.hosts if host.contexts()], orbit.world
    [(before,)] = orbit.server.query("SELECT batch FROM orbit_namespaces")
    [standby] = [host for host in orbit.hosts if host is not owner]
    standby.route.down_until = world.now() + 10 * SECOND
    submit = orbit.cluster.call(orbit.tokens[0], "POST", "/v1/tasks", {"handler": "job"}, entry=owner)
    assert orbit.wait(world.spawn(submit))[0] == 201

    owner.route.down_until = standby.route.down_until + SECOND // 2
    orbit.server.query(f"UPDATE orbit_namespaces SET batch={before}")
    orbit.server.query(f"DELETE FROM orbit_journal WHERE batch>{before}")
    world.scheduler.advance(15 * SECOND)

    assert standby.address not in orbit.claims
    assert b"lost commits" in orbit.server.query("SELECT halted FROM orbit_namespaces")[0][0]
