"""A random workflow function is either refused, or does what it does as plain Python."""

import random
from textwrap import indent

import pytest

from orbit.testing import Harness
from orbit_sdk import BuildError
from tests.flow.programs import Sale, app, run_as_python, workflow_of

START = """\
x, y, xs, d, results = 0, 0, [0], {"a": 0}, []
o, it, alias = types.SimpleNamespace(a=0), itertools.count(), xs
def bump():
    nonlocal y
    y += 1
class Tally:
    n, _fee = 0, None
    def add(self):
        self.n += 1
        return self.n
    def fee(self):
        if self._fee is None:
            self._fee = 3
        return self._fee
tally, nested = Tally(), {"d": d, "o": o}
"""
VALUES = [
    *("1", "2", "x", "y", "xs[0]", "xs[-1]", "len(xs)", "sum(alias)", "d['a']", "d.get('b', 0)", "len(d)", "o.a"),
    *("next(it)", "max([x for x in xs])", "int('b' in d)", "len(results)", "sum(d.values())"),
    *("tally.add()", "tally.n", "tally.fee()", "nested['d']['a']", "nested['o'].a", "sum(vars(o).values())"),
]
CHANGES = [
    *("x = {}", "x += {}", "y = {}", "bump()", "xs.append({})", "alias[0] = {}", "xs = [{}]", "xs.reverse()"),
    *("d['a'] = {}", "d['b'] = {}", "d.pop('b', 0)", "d.setdefault('b', {})", "d.update(a={})", "d = dict(d)"),
    *("o.a = {}", "x, y = y, {}", "xs.append({}); xs.pop()", "z = {}; xs.clear(); xs += [z]"),
    *("tally.add()", "tally.n = {}", "tally._fee = {}", "d['a'] += {}", "nested['d']['a'] = {}", "o.b = {}"),
]


def write_block(chance, depth, loops):
    return "".join(write_statement(chance, depth, loops) for _ in range(chance.randint(1, 3)))


def write_statement(chance, depth, loops):
    def inner(loops=loops):
        return indent(write_block(chance, depth - 1, loops), "    ")

    kind = chance.choice(["change", "change", "step", "step", "jump"] + ["when", "when", "for", "if"] * bool(depth))
    value = chance.choice(VALUES)
    if kind == "when":
        branch = f"with w.when({chance.choice(['big', 'huge'])}):\n{inner()}"
        return branch + (f"with w.otherwise():\n{inner()}" if chance.random() < 0.4 else "")
    if kind == "for":
        return f"for n{depth} in range(2):\n{inner([*loops, f'n{depth}'])}"
    if kind == "if":
        return f"if {value}:\n{inner()}"
    if kind == "jump" and chance.random() < 0.4:
        return chance.choice(["break\n", "continue\n"]) if loops else f"return {value}\n"
    if kind == "step":
        name = f"str([{chance.getrandbits(40)}, {', '.join(loops)}])"
        return chance.choice(["{}\n", "results.append({})\n"]).format(f"step({name}, {value})")
    return chance.choice(CHANGES).format(value) + "\n"


def write_program(seed):
    chance = random.Random(seed)
    return f"{START}{write_block(chance, 3, [])}return {chance.choice(VALUES)}"


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_a_function_that_builds_runs_the_steps_and_gives_the_result_that_python_does(first_seed):
    built = 0
    with Harness(app) as orbit:
        for seed in range(first_seed, first_seed + 100):
            body = write_program(seed)
            workflow = workflow_of(body, f"program {seed}")
            try:
                workflow.definition()
            except BuildError:
                assert "w.when" in body, body
                continue
            if "w.when" not in body:
                continue
            built += 1
            for sale in (Sale(cents, None, {}) for cents in (13, 500, 5000)):
                handle = orbit.client.start(workflow, sale)
                result = handle.result()
                ran = {step.name: int(bytes(step.output)) for step in handle.steps() if step.state == "SUCCEEDED"}
                assert (result, ran) == run_as_python(body, sale), body
    assert built >= 10
