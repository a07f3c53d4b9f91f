"""How long a worker pauses between connections, and how far it looks for its namespace's owner."""

import pytest

from orbit_sdk.wire.worker import Hello, Welcome
from orbit_sdk.worker.connection.search import OwnerSearch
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


@pytest.mark.parametrize(
    ("urls", "where", "seconds", "dialled"),
    [
        ("abc", "elsewhere", 0, "abc"),
        ("a", "elsewhere", 0, "a" * 9),
        ("ab", "here", 0, "a" * 101),
        ("a", "here", 0.5, "aaaa"),
    ],
)
def test_the_search_for_an_owner_that_is_never_found_ends(urls, where, seconds, dialled):
    search = OwnerSearch(urls)
    found = search.url
    while where in search.offers(lease_length=30):
        search.redial(where, seconds)
        found += search.url

    assert found == dialled
