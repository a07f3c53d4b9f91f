"""A branch may change one part of an object, fill a cache, or advance a counter that only names steps."""

import msgspec
import pytest

from orbit.testing import Harness
from tests.flow.programs import Sale, app, run_as_python, workflow_of
from tests.flow.test_soundness import CHANGE, cases, refuses

HELPERS = """
class Steps:
    def __init__(self):
        self.w, self.seen, self.n, self._fee = w, collections.Counter(), 0, None
    def __call__(self, prefix):
        self.n += 1
        return f"{prefix}{self.n}"
    def run(self, kind):
        self.seen[kind] += 1
        return self.w.task(f"{kind}-{self.seen[kind]}", echo, 1)
    def run_with_count(self, name):
        return self.w.task(name, echo, self.n)
    @property
    def fee(self):
        if self._fee is None:
            self._fee = 3
        return self._fee
def rate(key):
    if key not in LIMITS:
        LIMITS[key] = {"rate": len(key)}
    return LIMITS[key]
steps, args, o = Steps(), {"fee": 1, "more": {}}, pydantic.create_model("M", a=(int, 0))()
"""


@pytest.mark.parametrize(
    ("first", "second", "after"),
    [
        ("args['discount'] = 10; step('a', args)", "args['discount'] = 0; step('b', args)", "args['fee']"),
        ("args['more']['a'] = 1; step('a', args)", "args['more']['a'] = 2; step('b', args)", "0"),
        ("args.update(a=1); step('a', args)", "args.update(a=2); step('b', {**args})", "0"),
        ("o.a = 1; step('a', o.model_dump())", "o.a = 2; step('b', o.model_dump())", "0"),
        ("step('a', steps.fee)", "step('b', steps.fee)", "steps.fee"),
        ("step('a', rate('eur'))", "step('b', rate('usd'))", "[rate('eur'), rate('sterling')]"),
    ],
)
def test_a_part_that_is_assigned_before_each_use_runs_as_python_does(first, second, after):
    body = f"{HELPERS}with w.when(big):\n    {first}\nwith w.otherwise():\n    {second}\nreturn step('c', {after})"
    with Harness(app) as orbit:
        for sale in (Sale(13, None, {}), Sale(500, None, {})):
            handle = orbit.client.start(workflow_of(body), sale)
            result = handle.result()
            ran = {step.name: msgspec.json.decode(step.output) for step in handle.steps() if step.state == "SUCCEEDED"}
            assert (result, ran) == run_as_python(body, sale)


@pytest.mark.parametrize("add", ["w.task(steps('a'), echo, 1)", "steps.run('a')"])
def test_an_object_may_count_to_name_steps(add):
    assert len(workflow_of(f"{HELPERS}with w.when(big):\n    {add}\n{add}").definition().steps) == 2


@pytest.mark.parametrize(
    ("change", "after"),
    [
        ("args['a'] = 1", "args['b'] = 2; step('a', args)"),
        ("args['fee'] = 2", "args['fee'] += 1; step('a', args['fee'])"),
        ("args['fee'] = 2", "args['b'] = args['fee']; step('a', args['b'])"),
        ("args['fee'] = 2", "args['b'] = 0; args['b'] += args['fee']; step('a', args['b'])"),
        ("args['fee'] = 2", "key = 'fee'; step('a', args[key])"),
        ("args['fee'] = 2", "args.update(b=1); step('a', args)"),
        ("args['fee'] = 2", "other = {}; other.update(args); step('a', other)"),
        ("args['a'] = args['b'] = args['more']; args['a']['x'] = 1", "step('a', args['more'])"),
        ("steps('a')", "step('a', steps('a'))"),
        ("steps('a')", "steps.run_with_count('a')"),
        ("steps._fee = 10", "step('a', steps.fee)"),
        ("rate('eur')['rate'] = 10", "step('a', rate('eur'))"),
        ("LIMITS['eur'] = 10", "step('a', rate('eur'))"),
        ("rate('eur')", "step('a', len(LIMITS))"),
    ],
)
def test_any_other_use_of_the_changed_part_is_refused(change, after):
    refuses(f"{HELPERS}with w.when(big):\n    {change}\n{after}", CHANGE)


@cases("""
def f(key):
    if key not in LIMITS:
        LIMITS[key] = len(LIMITS)
    return LIMITS[key]

def f(key):
    if "first" not in LIMITS:
        LIMITS["first"] = key
    return LIMITS["first"]

def f(key):
    if "login" not in LIMITS:
        step("login")
        LIMITS["login"] = 1
    return LIMITS["login"]

def f(key):
    if "seen" in LIMITS:
        return False
    LIMITS["seen"] = True
    return True
""")
def test_a_function_whose_result_depends_on_earlier_calls_is_no_cache(body):
    refuses(f"{body}\nwith w.when(big):\n    f('a')\nstep('use', f('b'))", CHANGE)


@pytest.mark.parametrize(
    "handler",
    [
        "except Exception:\n    logging.getLogger('flow').exception('Not built')\n    raise",
        "finally:\n    print('Built in', os.times().user - started)",
    ],
)
def test_a_try_that_only_logs_may_hold_steps(handler):
    body = f"started = os.times().user\ntry:\n    step('a')\n{handler}"
    assert workflow_of(body).definition().steps
