"""Strategies, the restart budget, parking and orderly stops."""

from functools import partial

import pytest

from orbit.actors.runtime.actor import ask
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.messages import ActorInfo, Blameless
from orbit.actors.runtime.promise import sleep
from orbit.actors.runtime.scheduler import MILLISECOND, SECOND, VirtualScheduler
from orbit.actors.runtime.supervisor import Budget, ChildSpec, RestartChild, StopChild, Strategy, Supervisor

ONE, REST, ALL = Strategy.ONE_FOR_ONE, Strategy.REST_FOR_ONE, Strategy.ONE_FOR_ALL


class Part:
    def __init__(self, tree, name, link):
        if name in tree.broken:
            raise OSError("cannot start")
        self.tree, self.name = tree, name
        tree.links[name] = link
        tree.log.append(f"+{name}")

    def shut_down(self):
        return sleep(self.tree.scheduler, self.tree.slow.get(self.name, 0))

    def kill(self):
        self.tree.log.append(f"-{self.name}")

    def describe(self, name):
        return ActorInfo(name, "Part")


class Tree:
    def __init__(self, strategy, **budget):
        self.scheduler = VirtualScheduler()
        self.log, self.links, self.slow, self.broken, self.escalated = [], {}, {}, set(), []
        specs = [ChildSpec(name, partial(Part, self, name), SECOND) for name in "abc"]
        dispatcher = Dispatcher(self.scheduler, self.scheduler.now)
        self.root = Supervisor(dispatcher, self.escalated.append, strategy, Budget(**budget), specs)
        assert self.events() == "+a +b +c"

    def events(self, after=0):
        self.scheduler.advance(after)
        events, self.log = " ".join(self.log), []
        return events

    def crash(self, name, error=None, times=1):
        for _ in range(times):
            self.links[name](error or RuntimeError("broke"))
            self.scheduler.advance(SECOND)

    def states(self):
        return [slot.state for slot in self.root.slots.values()]


@pytest.mark.parametrize(("strategy", "events"), [(ONE, "-b +b"), (REST, "-b -c +b +c"), (ALL, "-b -c -a +a +b +c")])
def test_a_crash_restarts_what_the_strategy_says(strategy, events):
    tree = Tree(strategy)
    tree.crash("b")
    assert (tree.events(), [crash.child for crash in tree.root.crashes]) == (events, ["b"])


@pytest.mark.parametrize("strategy", Strategy)
@pytest.mark.parametrize("order", ["ab", "ba", "ac", "ca", "bc", "cb"])
@pytest.mark.parametrize("gap", [0, 10 * MILLISECOND, 60 * MILLISECOND])
def test_overlapping_crashes_leave_each_child_running_once(strategy, order, gap):
    tree = Tree(strategy)
    tree.slow = dict.fromkeys("abc", 50 * MILLISECOND)
    for name in order:
        tree.links[name](RuntimeError())
        tree.scheduler.advance(gap)

    events = tree.events(5 * SECOND).split()

    for name in "abc":
        own = "".join(event[0] for event in events if event[1] == name)
        assert own == "-+" * (len(own) // 2), events
    assert tree.states() == ["running"] * 3


def test_restarts_back_off_up_to_a_cap():
    tree, delays = Tree(ONE, restarts=10, first_delay=100, longest_delay=500), []
    for _ in range(5):
        began = tree.scheduler.now()
        tree.links["a"](RuntimeError())
        tree.events()
        tree.scheduler.run_until(lambda: tree.log, SECOND)
        delays.append(tree.scheduler.now() - began)
    assert delays == [100, 200, 400, 500, 500]


def test_a_spent_budget_stops_everything_and_escalates():
    tree = Tree(ONE, restarts=2)
    tree.crash("b", times=2)
    assert (tree.events(), tree.escalated) == ("-b +b -b +b", [])

    tree.crash("b")

    assert (tree.events(), [str(error) for error in tree.escalated]) == ("-b -c -a", ["b keeps crashing"])


def test_old_and_blameless_failures_spend_no_budget():
    tree = Tree(ONE, restarts=1, period=10 * SECOND)
    for _ in range(3):
        tree.crash("a")
        tree.crash("a", Blameless("an outage"), times=11)
    assert (tree.escalated, tree.states()) == ([], ["running"] * 3)


def test_a_child_that_cannot_start_is_parked_until_an_operator_restarts_it():
    tree = Tree(ONE, restarts=2, parks=True)
    tree.broken.add("b")
    tree.crash("b")
    assert (tree.events(3600 * SECOND), tree.states(), tree.escalated) == ("-b", ["running", "parked", "running"], [])

    tree.broken.clear()
    known, unknown = (ask(tree.root.actor_ref, RestartChild(name)) for name in "bz")

    assert (tree.events(SECOND), known.get(), unknown.get()) == ("+b", True, False)


def test_news_from_an_earlier_incarnation_is_ignored():
    tree = Tree(ONE)
    stale = tree.links["a"]
    tree.crash("a")
    stale(RuntimeError())
    assert tree.events(SECOND) == "-a +a"


def test_children_stop_in_reverse_each_within_its_deadline():
    tree = Tree(REST)
    tree.slow = {"c": 300 * MILLISECOND, "b": 3600 * SECOND}
    stopped = tree.root.shut_down()

    assert tree.events(299 * MILLISECOND) == ""
    assert tree.events(MILLISECOND) == "-c"
    assert (tree.events(SECOND - 1), stopped.done) == ("", False)
    assert (tree.events(1), stopped.done) == ("-b -a", True)


def test_independent_children_share_one_deadline():
    tree = Tree(ONE)
    tree.slow = dict.fromkeys("abc", 3600 * SECOND)
    stopped = tree.root.shut_down()
    assert (tree.events(SECOND), stopped.done) == ("-c -b -a", True)


@pytest.mark.parametrize("strategy", Strategy)
def test_a_child_that_waits_to_restart_stays_down_after_a_stop(strategy):
    tree = Tree(strategy)
    tree.links["b"](RuntimeError())
    tree.events()

    tree.root.shut_down()

    assert "+" not in tree.events(10 * SECOND)
    assert tree.root.children() == []


def test_a_stopped_child_is_forgotten():
    tree = Tree(ONE)
    ask(tree.root.actor_ref, StopChild("b"))
    tree.crash("b")
    assert (tree.events(), [name for name, _ in tree.root.children()]) == ("-b", ["a", "c"])
