"""How long a worker pauses between connections."""

from orbit_sdk.wire.worker import Hello, Welcome
from orbit_sdk.worker.protocol.machine import WorkerProtocol


def pauses(connections, nodes):
    """The longest pause after each connection. Each is how many seconds it lasted, or None if it was refused."""
    protocol = WorkerProtocol(Hello("0" * 32, 1, "worker", 1, ("default",), ()), lambda grant, now: None, nodes=nodes)
    now, found = 0, []
    for seconds in connections:
        protocol.connecting(now)
        if seconds is not None:
            protocol.say_hello(now)
            protocol.receive(Welcome(30_000, 2000), now)
            now += seconds
        found.append(protocol.disconnected(now, jitter=1))
        now += found[-1]
    return found


def test_restarts_that_follow_each_other_closely_do_not_lengthen_the_pause():
    assert max(pauses([1, None] * 20, nodes=2)) < 0.1


def test_a_live_node_behind_several_dead_ones_is_reached_quickly():
    assert sum(pauses([60, None, None, None, None], nodes=5)) < 0.5


def test_nodes_that_refuse_or_hang_up_at_once_are_tried_ever_more_slowly():
    assert pauses([None] * 20, nodes=2)[-1] == 1.5
    assert pauses([0.01] * 20, nodes=2)[-1] > 1.4
