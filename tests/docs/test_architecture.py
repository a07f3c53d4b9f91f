"""What the manual says about the code is true of the code."""

import re
from pathlib import Path
from typing import get_args

from orbit.actors.runtime.messages import Ask, Message
from orbit.domain.tasks.transitions import ENDINGS, TRANSITIONS
from orbit.store import tables
from orbit_sdk.wire.worker import Ending

ROOT = Path(__file__).parents[2]
ARCHITECTURE = (ROOT / "docs/internals/architecture.md").read_text()


def subclasses(cls):
    return {each for child in cls.__subclasses__() for each in (child, *subclasses(child))}


def test_the_diagram_of_a_task_shows_the_table_of_transitions():
    diagram = (ROOT / "docs/reference/states.md").read_text().split("## The life of a task")[1].split("##")[0]
    arrows = re.findall(r"(\w+) --> (\w+): (.+)", diagram)

    assert {(before, after): why for before, after, why in arrows} == TRANSITIONS
    assert set(ENDINGS) == set(get_args(Ending))


def test_every_path_that_it_names_exists():
    paths = re.findall(r"`((?:orbit|sdk|bench|tests)/[^`]*)`", ARCHITECTURE)

    assert len(paths) > 40
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_each_table_has_the_one_owner_that_it_names(fast_engine):
    rows = re.findall(r"^\| `(\w+)` \| [^|]+ \| ([^|]+) \|$", ARCHITECTURE, re.MULTILINE)
    fast_engine.get("/v1/namespace")
    [context] = (each.context for each in fast_engine.node.node_state.ownerships.values())
    writes = {name: {table.name for table in ref.actor_class.writes} for name, ref in context.refs.items()}

    assert {actor: set(re.findall(r"orbit_\w+", written)) for actor, written in rows} == writes
    owners = {name: sum(name in owned for owned in writes.values()) for name in tables.ALL}
    assert {name: count for name, count in owners.items() if count != 1} == {"orbit_blobs": 2, "orbit_takeovers": 0}


def test_each_message_says_who_sends_it():
    messages = {each for each in subclasses(Message) if each.__module__.startswith("orbit.") and each is not Ask}

    assert len(messages) > 80
    assert sorted(each.__name__ for each in messages if not (each.__doc__ or "").startswith("From ")) == []
