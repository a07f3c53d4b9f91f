"""Turns, the bounded intake, held replies and crashes."""

import pykka
import pytest

from orbit.actors.runtime.actor import LoopActor, ask, tell
from orbit.actors.runtime.dispatcher import Dispatcher, Gate
from orbit.actors.runtime.messages import Ask, Overloaded, Stopped
from orbit.actors.runtime.promise import Promise
from orbit.actors.runtime.scheduler import VirtualScheduler


class Do(Ask[object], frozen=True):
    action: object
    size: int = 0

    def weight(self):
        return self.size


class Doer(LoopActor):
    def on_do(self, message):
        return message.action()


class Latch(Gate):
    def __init__(self):
        self.open, self.held, self.rests = True, [], 0

    def admits(self):
        return self.open

    def hold(self, effect):
        self.held.append(effect)

    def on_idle(self):
        self.rests += 1


class Group:
    def __init__(self, gate=None):
        self.scheduler = VirtualScheduler()
        self.dispatcher = Dispatcher(self.scheduler, self.scheduler.now, gate, capacity=10, refusals=(ValueError,))
        self.crashes, self.log = [], []
        self.first, self.second = (Doer(self.dispatcher, self.crashes.append) for _ in range(2))

    def note(self, text, size=0):
        return Do(lambda: self.log.append(text), size)

    def ask(self, message):
        return ask(self.first.actor_ref, message)

    def run(self):
        self.scheduler.advance(0)


@pytest.fixture
def group():
    return Group()


def test_an_actor_is_a_pykka_actor_that_runs_only_on_its_dispatcher(group):
    reply = group.first.actor_ref.ask(Do(lambda: 7), block=False)
    assert isinstance(group.first, pykka.Actor)
    with pytest.raises(pykka.Timeout):
        reply.get()

    group.run()

    assert (reply.get(), group.first.describe("first").handled) == (7, 1)


def test_a_turn_runs_to_rest_before_the_next_begins(group):
    def begin():
        tell(group.second.actor_ref, Do(lambda: tell(group.first.actor_ref, group.note("caused", size=99))))
        group.log.append("first")

    group.ask(Do(begin))
    group.ask(group.note("next"))
    group.run()

    assert group.log == ["first", "caused", "next"]


def test_controls_overtake_the_intake_and_are_never_refused(group):
    work = [group.ask(group.note(number, size=4)) for number in range(3)]
    for _ in range(50):
        group.ask(group.note("control"))
    assert isinstance(work[2].error, Overloaded)

    group.run()

    assert group.log == ["control"] * 50 + [0, 1]


def test_an_empty_intake_takes_a_message_of_any_size(group):
    for text in ("first", "second"):
        group.ask(group.note(text, size=1000))
        group.run()
    assert group.log == ["first", "second"]


def test_a_closed_gate_holds_back_the_intake_but_not_controls():
    group = Group(gate := Latch())
    gate.open = False
    group.ask(group.note("work", size=1))
    group.ask(group.note("control"))
    group.run()
    assert (group.log, group.dispatcher.waiting()) == (["control"], [group.first])

    gate.open = True
    group.dispatcher.wake()
    group.run()
    assert group.log == ["control", "work"]


def test_the_gate_holds_replies_to_the_outside_but_not_between_actors():
    group = Group(gate := Latch())

    async def relay():
        return await ask(group.second.actor_ref, Do(lambda: 7)) + 1

    reply = group.ask(Do(relay))
    group.run()
    assert (reply.done, len(gate.held), gate.rests) == (False, 1, 1)

    gate.held[0]()
    assert reply.get() == 8


def test_closing_fails_waiting_held_and_later_callers_and_runs_nothing_more():
    group = Group(gate := Latch())
    held = group.ask(Do(lambda: "uncommitted"))
    group.run()
    waiting = group.ask(group.note("never"))

    group.dispatcher.close()
    later = group.ask(group.note("never"))
    gate.held[0]()
    group.run()

    assert ([type(reply.error) for reply in (held, waiting, later)], group.log) == ([Stopped] * 3, [])


def test_a_waiting_handler_holds_up_no_other_message(group):
    promise = Promise()

    async def wait():
        group.log.append(await promise)

    group.ask(Do(wait))
    group.ask(group.note("meanwhile"))
    group.run()
    promise.set("resumed")
    group.run()

    assert group.log == ["meanwhile", "resumed"]


def test_last_and_later_messages_go_behind_what_waits(group):
    def begin():
        group.dispatcher.post_later(group.first, group.note("later"))
        group.dispatcher.post_last(group.first, group.note("last"))

    group.ask(Do(begin))
    group.ask(group.note("waiting", size=10))
    group.run()

    assert group.log == ["waiting", "last", "later"]


def test_work_that_continues_itself_lets_other_callbacks_through(group):
    def again():
        if not group.log:
            group.dispatcher.post_later(group.first, Do(again))

    group.ask(Do(again))
    group.scheduler.call_soon(lambda: group.log.append("other"))
    group.run()

    assert group.first.handled == 2


def test_a_refusal_answers_the_caller_and_the_actor_lives(group):
    reply = group.ask(Do(lambda: int("no")))
    group.run()
    assert (type(reply.error), group.crashes, group.first.alive) == (ValueError, [], True)


def test_any_other_error_stops_that_actor_alone_and_fails_its_callers(group):
    async def wait():
        await Promise()

    replies = [group.ask(Do(action)) for action in (wait, lambda: 1 / 0, lambda: "too late")]
    sibling = ask(group.second.actor_ref, Do(lambda: "fine"))
    group.run()
    replies.append(group.ask(Do(lambda: "much too late")))

    assert [type(error) for error in group.crashes] == [ZeroDivisionError]
    assert ({type(reply.error) for reply in replies}, sibling.get()) == ({Stopped}, "fine")


def test_a_stray_stop_iteration_is_a_crash(group):
    reply = group.ask(Do(lambda: next(iter(()))))
    group.run()

    assert (type(reply.error), [type(crash) for crash in group.crashes]) == (Stopped, [StopIteration])
