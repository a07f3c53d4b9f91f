"""What Python would do differently from the graph is refused, and what it would do the same way builds."""

import re

import pytest

from orbit_sdk import App, BuildError
from tests.flow.programs import workflow_of

CHANGE = "whichever way the branch goes"


def refuses(body, advice):
    with pytest.raises(BuildError, match=re.escape(advice)):
        workflow_of(body).definition()


def cases(text):
    """Programs with a blank line between them."""
    return pytest.mark.parametrize("body", text.strip().split("\n\n"))


CHANGES = [
    ("x = 1", "x = 2", "x"),
    ("x = 1", "x += 1", "x"),
    ("x = 1", "x, y = 2, 3", "x"),
    ("x = 1", "print(x := 2)", "x"),
    ("x = 1", "del x", "x"),
    ("x = 1", "for x in [2]: pass", "x"),
    ("x = 1", "x = 2", "(lambda: x)()"),
    ("x = 1", "x = 2", "[[x for x in [5]], x]"),
    ("x = 1", "x = 2", "locals()['x']"),
    ("x = 1", "x = 2", "eval('x')"),
    ("pass", "x = 2", "x"),
    ("pass", "x = sale.cents", "w.first(x, 0)"),
    ("pass", "x = {'a': step('a'), 'fee': 2}", "x['fee']"),
    ("x = None", "x = [step('a')]", "1 if x else 2"),
    ("x = step('a')", "x = step('b')", "w.first(x, 0)"),
    ("import math as m", "import cmath as m", "m.__name__"),
    ("def f(): return 1", "def f(): return 2", "f()"),
    ("global RATE", "RATE = 2", "RATE"),
    ("pass", "globals()['RATE'] = 2", "RATE"),
    ("pass", "LIMITS['fee'] = 2", "LIMITS"),
    ("x = 1\ndef f():\n    nonlocal x\n    x = 2", "f()", "x"),
    ("d = {}", "d['discount'] = 10", "d"),
    ("d = {}", "d['discount'] = 10", "d.get('discount')"),
    ("d = {}", "d['discount'] = 10", "'discount' in d"),
    ("d = {}", "d['discount'] = 10", "{**d}"),
    ("d = {}", "d['discount'] = 10", "dict(**d)"),
    ("d = {}", "d['discount'] = 10", "json.dumps([d])"),
    ("d = {}", "d['discount'] = 10", "f'{d}'"),
    ("d = {}", "d['discount'] = 10", "d == {}"),
    ("d = {}; keys = d.keys()", "d['discount'] = 10", "len(keys)"),
    ("d = {}; alias = d", "alias['discount'] = 10", "d"),
    ("d = {'a': {}}", "d['a']['b'] = 1", "d"),
    ("d = {'a': 1}", "del d['a']", "d"),
    ("d = {'a': 1}", "d.pop('a')", "d"),
    ("d = {'a': 1}", "d.clear()", "d"),
    ("d = {}", "d.update(a=1)", "d"),
    ("d = {}", "d |= {'a': 1}", "d"),
    ("d = {}", "d.setdefault('a', []).append(1)", "d"),
    ("d = {}", "operator.setitem(d, 'a', 1)", "d"),
    ("d = {}; put = functools.partial(d.__setitem__, 'a')", "put(1)", "d"),
    ("d = {}\ndef f(args): args['a'] = 1", "f(d)", "d"),
    ("d = {}", "d['a'] = step('a')", "'a' in d"),
    ("d = {}", "d['a'] = step('a')", "w.first(d, {})"),
    ("d = collections.defaultdict(int)", "d['a']", "len(d)"),
    ("d = collections.Counter()", "d['a'] += 1", "d['a']"),
    ("d = collections.ChainMap({'a': 0})", "d['a'] = 1", "d['a']"),
    ("xs = []", "xs.append(1)", "xs"),
    ("xs = []", "xs += [1]", "sum(xs)"),
    ("xs = []", "xs.extend(range(2))", "[x for x in xs]"),
    ("xs = [1]", "xs.insert(0, 2)", "xs[0]"),
    ("xs = [2, 1]", "xs.sort()", "xs[0]"),
    ("xs = [2, 1]", "xs[0] = 3", "xs[-2]"),
    ("xs = [2, 1]", "xs[:1] = []", "xs[:]"),
    ("xs = [2, 1]", "xs.pop()", "len(xs)"),
    ("xs = []", "list(map(xs.append, [1]))", "xs"),
    ("xs = []", "xs.append(step('a'))", "len(xs)"),
    ("xs = []", "xs.append(step('a'))", "len(list(xs))"),
    ("xs = []", "xs.append(step('a'))", "1 if xs else 2"),
    ("xs = []", "xs.append(step('a'))", "sum(1 for _ in xs)"),
    ("xs = [step('a')]", "xs.append(step('b'))", "w.first(*xs[-1:], 0)"),
    ("xs = [step('a')]", "xs.append(step('b'))", "w.first(xs[-1], 0)"),
    ("s = set()", "s.add(1)", "1 in s"),
    ("s = io.StringIO()", "print('a', file=s)", "s.getvalue()"),
    ("s = bytearray(1)", "s[0] = 1", "s[0]"),
    ("o = types.SimpleNamespace(a=1)", "o.a = 2", "o.a"),
    ("o = types.SimpleNamespace(a=1)", "setattr(o, 'a', 2)", "vars(o)"),
    ("o = types.SimpleNamespace(a=1)", "vars(o).update(a=2)", "getattr(o, 'a')"),
    ("o = Sale(1, None, {})", "o.cents = 2", "o"),
    ("o = Sale(1, None, {})", "object.__setattr__(o, 'cents', 2)", "o.cents"),
    ("o = msgspec.defstruct('S', ['a'])(1)", "o.a = 2", "o"),
    ("o = pydantic.create_model('M', a=(int, 1))()", "o.a = 2", "o"),
    ("class C: a = 1", "C.a = 2", "C().a"),
    ("class C: a = 1", "setattr(C, 'a', 2)", "C.a"),
    ("n = 0", "n += 1", "f'step {n}'"),
    ("n = 0", "n += 1", "print([step('a', n)])"),
    ("def f(seen=[]):\n    seen.append(1)\n    return len(seen)", "f()", "f()"),
    ("def f(): return LIMITS['fee']", "LIMITS['fee'] = 2", "f()"),
    ("o = threading.local()", "o.a = 2", "o.a"),
    ("import contextvars\nv = contextvars.ContextVar('v')", "v.set(2)", "v.get()"),
    ("xs = [{'a': 1} for _ in range(200)]", "xs[5]['a'] = 2", "xs[5]"),
    ("d = {}", "d['a'] = step('a')", "list(d)"),
    ("it = iter([1, 2])", "next(it)", "next(it)"),
    ("it = iter([1, 2])", "for _ in it: break", "list(it)"),
    ("it = iter([1, 2]); pairs = enumerate(it)", "next(pairs)", "next(it)"),
    ("it = itertools.count()", "next(it)", "next(it)"),
    ("it = (n for n in range(3))", "next(it)", "next(it)"),
    ("chance = random.Random(1)", "chance.random()", "chance.random()"),
]


@pytest.mark.parametrize(("before", "change", "use"), CHANGES)
def test_what_a_branch_changes_cannot_be_used_after_it(before, change, use):
    refuses(f"{before}\nwith w.when(big):\n    {change}\nstep('use', {use})", CHANGE)


@pytest.mark.parametrize(("before", "change", "use"), [case for case in CHANGES if "step" not in case[1]])
def test_the_same_change_is_right_outside_a_branch_or_if_the_other_side_fails(before, change, use):
    use = "0" if change == "del x" else use
    workflow_of(f"{before}\nwith w.sequence():\n    {change}\nstep('use', {use})").definition()
    guarded = f"with w.when(big):\n    {change}\nwith w.otherwise():\n    w.fail('small')"
    workflow_of(f"{before}\n{guarded}\nstep('use', {use})").definition()


@cases("""
d = {}
with ExitStack() as stack:
    stack.enter_context(w.when(big))
    d["a"] = 1
return d

@contextmanager
def if_big():
    with w.when(big):
        yield
x = 1
with if_big():
    x = 2
return x

x = 0
with w.when(big):
    x = 1
with w.when(huge):
    x = 1
return x

x = 0
with w.when(big):
    x = 1
with w.otherwise():
    step("a", x)

with w.given(sale.coupon) as coupon:
    pass
return coupon

for name, test in [("a", big), ("b", huge)]:
    with w.when(test):
        result = step(name)
return w.first(result, 0)

xs = [1]
for n in xs:
    step(f"s{n}")
    with w.when(big):
        if n == 1:
            xs.append(2)

import decimal
with decimal.localcontext() as context:
    with w.when(big):
        context.prec = 2
    return decimal.Decimal(1000) / 3

def fees():
    with w.when(big):
        yield 10
return sum(fees())

def fees():
    with w.when(big):
        yield 10
return [fee for fee in fees()]

d = {}
with w.when(big):
    d["a"] = 1
try:
    text = json.dumps(d)
except Exception:
    text = ""
return text

d = {}
with w.when(big):
    d["a"] = 1
from orbit_sdk import App
w.call("child", App().workflow(lambda child: child.task("a", echo, d), name="child"), None)

for n in range(3):
    with w.when(big):
        break
    step(f"s{n}")

for n in range(3):
    with w.when(big):
        continue
    step(f"s{n}")

while True:
    with w.when(big), w.parallel():
        break
    step("a")

with w.when(big):
    return
step("a")

def fee():
    with w.when(big):
        return 10
    return 0
return fee()

with ExitStack() as stack:
    stack.enter_context(w.when(big))
    return 1
return 2

class IfBig:
    def __enter__(self):
        self.scope = w.when(big)
        self.scope.__enter__()
    def __exit__(self, *details):
        return self.scope.__exit__(*details)
with IfBig():
    return 1
return 2

with w.when(big):
    raise ValueError("Too much")

with suppress(KeyError), w.when(big):
    raise KeyError
step("a")
""")
def test_nothing_but_steps_comes_out_of_a_branch(body):
    refuses(body, CHANGE)


@cases("""
try:
    step("a")
except Exception:
    step("b")

try:
    step("a")
finally:
    step("b")

def pay():
    with w.parallel():
        step("a")
try:
    pay()
except ValueError:
    pass

try:
    w.fail("no")
except* ValueError:
    pass

with suppress(Exception):
    step("a")

with ExitStack() as stack:
    stack.enter_context(suppress(Exception))
    step("a")

with ExitStack() as stack:
    stack.callback(step, "b")
    step("a")

@contextmanager
def locked():
    try:
        yield
    finally:
        step("unlock")
with locked():
    step("a")

@contextmanager
def undone():
    try:
        yield
    except Exception:
        step("undo")
        raise
with undone():
    step("a")

class Undone:
    def __enter__(self): pass
    def __exit__(self, kind, *_):
        if kind:
            step("undo")
with Undone():
    step("a")

class Quiet:
    def __enter__(self): pass
    def __exit__(self, *_): return True
with Quiet():
    step("a")
""")
def test_python_cannot_handle_the_failure_of_a_step(body):
    refuses(body, "with w.failed(result):")


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("c = sale.coupon\nreturn c is None", "w.given(sale.coupon)"),
        ("def f(c): return 1 if c is not None else 2\nreturn f(sale.coupon)", "w.given(sale.coupon)"),
        ("return {'c': sale.coupon}.get('c') is None", "w.given(sale.coupon)"),
        ("return big is True", "compare with =="),
        ("return sale.cents is sale.cents", "compare with =="),
        ("r = None\nwith w.when(big): r = w.task('a', 'h')\nreturn r is None", "w.first(...)"),
        ("return isinstance(sale.coupon, str)", "not at its value"),
        ("return isinstance(sale.coupon, (int, type(None)))", "not at its value"),
        ("return isinstance(sale.extra, collections.abc.Mapping)", "not at its value"),
        ("return isinstance(sale, Sale)", "not at its value"),
        ("return type(sale.cents) is int", "not at its value"),
        ("return sale.__class__.__name__", "not at its value"),
        ("return hasattr(step('a'), 'id')", "not at its value"),
        ("return list(map(type, [sale.cents])) == [int]", "not at its value"),
        ("return operator.is_(sale.coupon, None)", "not at its value"),
        ("return dataclasses.is_dataclass(sale)", "not at its value"),
        ("return functools.singledispatch(lambda x: 1)(sale.cents)", "not at its value"),
        ("match sale.coupon:\n    case None: return 1", "w.given(sale.coupon)"),
        ("match sale:\n    case Sale(): return 1", "not at its value"),
        ("match sale.extra:\n    case {'a': _}: return 1", "not at its value"),
        ("match step('a'):\n    case [_]: return 1", "not at its value"),
        ("return f'{sale.cents!r}'", "w.text("),
        ("step('a', str([sale.cents]))", "w.text("),
        ("step('a', '%r' % (sale.cents,))", "w.text("),
        ("step('a', repr(sale).encode().hex())", "w.text("),
        ("try: n = int(sale.coupon)\nexcept ValueError: n = 0\nreturn n", "Compute it in a task"),
        ("try: text = json.dumps(sale)\nexcept TypeError: text = ''\nreturn text", "not at its value"),
        ("try: n = sale.extra['a']\nexcept KeyError: n = 0\nreturn n", "w.first(value[key], fallback)"),
        ("echo(1)", "Write w.task(name, echo, input)"),
        ("return list(map(echo, [sale]))", "Write w.task(name, echo, input)"),
        ("return getattr(sale, 'coupon') is None", "w.given(sale.coupon)"),
        ("return {k: v for k, v in {'c': sale.coupon}.items() if v is not None}", "w.given(sale.coupon)"),
        ("return any(c is None for c in (1, sale.coupon))", "w.given(sale.coupon)"),
        ("def f(c):\n    if c is None: c = 'none'\n    step('a', c)\nf(sale.coupon)", "w.given(sale.coupon)"),
        ("def f(*, c): return c is None\ndef g(d): return f(c=d['c'])\nreturn g({'c': sale.coupon})", "w.given("),
        ("def f(**d): return [k for k, v in d.items() if v is None]\nreturn f(c=sale.coupon)", "w.given("),
        ("def f(*xs): return list(filter(lambda x: x is not None, xs))\nreturn f(sale.coupon)", "w.given("),
        ("from datetime import date\nd = {}\nd.update(day=date.today())\nreturn d", "today() at"),
        ("return w.signal('s').payload is None", "w.is_none(s)"),
        ("w.map('m', echo, step('a'), input=lambda item: item is None)", "w.is_none(a[index])"),
        ("from datetime import date\nstep('a', str(date.today()))", "today() at <string>:13 gives a new result"),
        ("import datetime as d\nnow = d.datetime.now()\nstep('a', now.year)", "now() at"),
        ("step('a', random.choice([1, 2]))", "choice() at"),
        ("def key(): return uuid.uuid4().hex\nw.task('a', echo, 1, idempotency_key=key())", "w.instance_id"),
        (
            "@dataclasses.dataclass\nclass P: id: str = dataclasses.field(default_factory=uuid.uuid4)\nstep('a', P())",
            "uuid4() at <string>:14 gives a new result",
        ),
        ("import time\nstep('a', time.strftime('%Y-%m-%d'))", "strftime() at"),
        ("import time\nstep('a', time.gmtime().tm_year)", "gmtime() at"),
        (
            "from datetime import date\nclass P(pydantic.BaseModel):\n"
            "    day: date = pydantic.Field(default_factory=lambda: date.today())\nreturn P()",
            "today() at",
        ),
        ("step('a', random.Random().random())", "Step 'a' has a new result each time"),
        ("n = itertools.count()\nw.map('m', echo, [1], input=lambda x: next(n))", "not for each item"),
        ("xs = []\nw.map('m', echo, [1], input=lambda x: xs.append(x))\nreturn len(xs)", "not for each item"),
        ("w.map('m', echo, [1], idempotency_key=lambda x: str(uuid.uuid4()))", "a new result each time"),
        ("w.map('m', echo, [1], input=lambda x: step('a'))", "cannot add steps"),
        ("xs = [1]\nv = w.choose(big, xs, [])\nxs.append(2)\nreturn v", "give a copy"),
        ("d = {}\nv = w.make(Sale, 1, None, d)\nd['a'] = 2\nreturn v.extra", "give a copy"),
        ("w.when(big).__enter__()\nstep('a')", "still open"),
        ("import concurrent.futures as f\nf.ThreadPoolExecutor().submit(step, 'a').result()", "on its own thread"),
    ],
)
def test_what_only_a_run_could_answer_is_refused(body, advice):
    refuses(body, advice)


@pytest.mark.parametrize(
    ("use", "advice"),
    [("Price(sale.coupon)", "w.given(sale.coupon)"), ("w.make(Price, sale.coupon).code", "does not run")],
)
def test_a_constructors_own_code_is_checked_too(use, advice):
    price = """
class Price(msgspec.Struct):
    code: str | None
    def __post_init__(self):
        if self.code is None:
            self.code = "none"
"""
    refuses(f"{price}return {use}", advice)


@cases("""
with w.when(big):
    args = {"cents": sale.cents}
    args["discount"] = 10
    step("a", args)
with w.otherwise():
    args = {"cents": sale.cents}
    step("b", args)

with w.when(big):
    args = {"discount": 10}
step("a")
with w.when(big):
    step("b", args)

n = 0
for test in (big, huge):
    with w.when(test):
        n += 1
        name = f"step {n}"
        w.task(name, echo, 1)
w.task(f"step {n + 1}", echo, 1)

numbers = itertools.count()
def name():
    return f"step {next(numbers)}"
with w.when(big):
    w.task(name(), echo, 1)
w.task(name(), echo, 1)
w.sleep(f"step {next(numbers)}", 1)

def pay(name, key=None):
    if key is None:
        key = sale.coupon
    step(name, key)
pay("a")
for name, value, delay in [("b", sale.coupon, None), ("c", sale.coupon, 1)]:
    w.task(name, echo, value, delay=0 if delay is None else delay)
wait = w.signal("s")
assert wait is not None and sale.cents is not None

@dataclasses.dataclass
class Payment:
    id: str = dataclasses.field(default_factory=uuid.uuid4)
def key(given=None):
    return given or uuid.uuid4().hex
w.task("a", echo, Payment("p1"), idempotency_key=key("k1"))

import datetime, time
started = time.time()
step("a", random.Random(1).random())
print(datetime.datetime.now().isoformat(), type(sale), f"{time.time() - started:.3f}")

notes = []
def note(text):
    notes.append(text)
@functools.cache
def fee(name):
    return len(name)
with w.when(big):
    note("big")
    step("a", fee("a"))
note("done")
step("b", fee("a"))

results = {}
for name, test in {"a": big, "b": huge}.items():
    with w.when(test):
        results[name] = step(name)
for name, result in results.items():
    with w.succeeded(result):
        step(f"after {name}", result)

base = {"tags": ["a"]}
with w.when(big):
    args = copy.deepcopy(base)
    args["tags"].append(json.dumps(base) + ",".join(sorted(base)))
    step("a", dict(args, more=copy.copy(base)))
return base

results, by_name = [], {}
for name, test in {"a": big, "b": huge}.items():
    with w.when(test):
        results.append(step(name))
        by_name[name] = results[-1]
        results += [step(name * 2)]
return [w.first(*results, 0), w.first(*by_name.values(), 0), w.first(by_name["a"], 0), w.first(*results + [0])]

results = []
with w.when(big):
    results.append(step("a"))
with w.otherwise():
    results.append(step("b"))
return [w.first(results[0], results[1]), w.first(*[result["id"] for result in reversed(results)])]

results = []
for name, test in {"a": big, "b": huge}.items():
    with w.when(test):
        results.append(step(name))
        status = w.status(results[-1])
    step(f"after {name}", status)
return [w.first(results[0], *results[1:], 0), functools.reduce(w.first, [*results, 0])]

totals = []
for name in "ab":
    with w.when(sale.coupon == name):
        result = step(name)
    totals.append(w.first(result, 0))
return totals

with w.when(big):
    with w.when(huge):
        a = step("a")
    with w.otherwise():
        b = step("b")
    either = w.first(a, b)
    wrapped = {"either": step("d")}
return [w.first(either, 0), w.first(wrapped, {})]

result = None
with w.when(big):
    result = step("a")
return w.first(result, 0)

with w.given(sale.coupon) as coupon:
    args = {"coupon": coupon}
with w.otherwise():
    w.fail("no coupon")
return args

results = []
with w.parallel():
    for n in range(3):
        results.append(step(f"s{n}", n))
        count = n
return [results, len(results), count]

notes = []
for test in (big, huge):
    with w.when(test):
        notes.append("built")
        print("Adding", notes, repr(sale), f"{sale!r}")
        logging.getLogger("flow").warning("Adding %r", sale)
print(notes)
step("a")

try:
    fee = LIMITS["none"]
except KeyError:
    fee = step("a")
try:
    int("1")
finally:
    step("b")
with w.when(big):
    with suppress(ValueError):
        int("x")
    for n in range(5):
        if n == 2:
            break
        step(f"s{n}")

def pay(name, key=None):
    if key is not None and not isinstance(key, list | tuple):
        return w.task(name, echo, 1, mutex_key=key)
with w.parallel():
    return [pay("a", sale.cents), pay("b")]

@contextmanager
def timed():
    try:
        yield
    finally:
        print("Built")
@contextmanager
def announced(test):
    with w.when(test):
        yield
        step("after")
with timed(), threading.Lock(), open(os.devnull), announced(big):
    step("a")

with ExitStack() as stack:
    for test in (big, huge):
        stack.enter_context(w.when(test))
    step("a")
step("b")

class Steps:
    def __init__(self):
        self.path = []
    def add(self, name, test):
        with w.when(test):
            self.path.append(name)
            step("/".join(self.path))
            self.path.pop()
steps = Steps()
steps.add("a", big)
steps.add("b", huge)

x = 1
with w.when(big):
    import decimal
    step("a", [x for x in range(2)])
    rate = str(decimal.Decimal(2) * x)
    w.map("m", echo, [1], input=lambda item: {"item": item, **{key: rate for key in "ab"}})
return x

xs = [1]
step("a", xs)
xs.append(2)
step("b", xs)

def results():
    for name, test in {"a": big, "b": huge}.items():
        with w.when(test):
            yield step(name)
return w.first(*results(), 0)
""")
def test_what_python_would_do_the_same_way_builds(body):
    assert workflow_of(body).definition().steps


def test_a_long_function_is_checked_to_its_end():
    variables = "\n".join(f"v{number} = {number}" for number in range(300))
    refuses(f"{variables}\nwith w.when(big):\n    v299 = 0\nreturn v299", "`v299`")


def test_a_refusal_names_the_variable_and_both_lines():
    with pytest.raises(BuildError, match=r"branch at <string>:13 would change `args` .* line 15 uses it"):
        workflow_of("args = {}\nwith w.when(big):\n    args['discount'] = 10\nstep('a', args)").definition()


def test_a_change_deep_in_a_table_too_large_to_compare_at_each_branch_is_found():
    refuses("xs = [0] * 150_000\nwith w.when(big):\n    xs[5] = 1\nreturn xs[5]", "`xs`")


def test_a_function_that_changes_something_outside_itself_runs_once():
    names = ["b", "a"]

    assert list(App().workflow(lambda w: w.sleep(names.pop(), 1)).definition().steps) == ["a"]
    assert names == ["b"]
