"""One `async def` workflow that does whatever its plan says, with the SDK and asyncio. `shapes.plan` makes plans.

It publishes what it has seen as its state, for the witness. Each call has a label, and carries a digest of all that
the code has seen, so a replay that sees anything else diverges.
"""

import asyncio
from contextlib import contextmanager, suppress
from zlib import crc32

from orbit_sdk import App, Compensation, Flow, Permanent, Run
from orbit_sdk.errors import Conflict, NotFound, OutcomeError

UNDONE = "+undo"  # Ends the label of a call that has an undo

app = App()


@app.task(safety="IDEMPOTENT")
def work(call, digest=0):
    """A simulated worker only takes time over this and the next two."""


@app.task
def charge(call, digest=0):
    pass


@app.task
def undo(compensation: Compensation):
    pass


@app.workflow
def leaf(w: Flow, call):
    """Stands for the random graph that is published under this name."""
    return w.task("only", work, call)


@app.workflow
async def program(run: Run, call, plan, restarts=0, read=()):
    await Interpreter(run, restarts, list(read)).do(plan, Scope(None, lambda: run._execution.was_cancelled))
    return run.uuid().hex


class Scope:
    """The time-outs, and the operator's cancel, that reach a statement."""

    def __init__(self, outer, has_struck=lambda: False):
        self.outer, self.has_struck = outer, has_struck

    def struck(self):
        return ({self} if self.has_struck() else set()) | (self.outer.struck() if self.outer else set())


class Interpreter:
    """It has a method for each kind of statement."""

    def __init__(self, run, restarts, read):
        self.run, self.restarts, self.labels, self.receiver = run, restarts, 0, run.id
        self.digest = 0
        self.state = {"restarts": restarts, "seen": [], "read": read, "cut": [], "sent": [], "missed": []}

    async def do(self, statement, scope):
        kind, *parts = statement
        if kind != "return":
            await getattr(self, kind)(scope, *parts)

    def see(self, what, value=None, add_to=None):
        self.digest = crc32(f"{what} {value} {self.run.now()}".encode(), self.digest)
        self.state["seen"].append([what, self.digest])
        if add_to:
            self.state[add_to].append(value)
        self.run.set_state(self.state)

    def label(self, has_undo=False):
        self.labels += 1
        return f"{self.run.id}/{self.restarts}/{self.labels}{UNDONE * has_undo}"

    @contextmanager
    def _noting_cut(self, scope, label):
        before = scope.struck()
        try:
            yield
        except asyncio.CancelledError:
            if scope.struck() - before:
                self.see("cut", label, "cut")
            raise

    # Calls

    async def step(self, scope, task, has_undo):
        label = self.label(has_undo)
        options = {**task["policy"], "queue": task["queue_id"], "compensate": undo if has_undo else None}
        options |= {name: task[name] for name in ("priority", "mutex_key") if name in task}
        if options["safety"] == "IDEMPOTENT":
            del options["safety"]
        handler = {"work": work, "charge": charge}[task["handler"]]
        with self._noting_cut(scope, label):
            self.see("step", await self.run.step(handler.options(**options), [label], digest=self.digest))

    async def child(self, scope, plan, has_undo):
        with self._noting_cut(scope, label := self.label(has_undo)):
            await self._start(self.run.child, plan, label, compensate=undo if has_undo else None)

    async def start(self, scope, plan, has_undo):
        self.receiver = await self._start(self.run.start, plan, self.label())

    async def _start(self, start, plan, label, **options):
        call = [label, self.digest]
        if plan is None:
            outcome = await start(leaf.options(version=1, **options), call)
        else:
            outcome = await start(program.options(**options), call, plan)
        self.see("graph" if plan is None else "program", outcome)
        return outcome

    async def sleep(self, scope, seconds):
        await asyncio.sleep(seconds)
        self.see("sleep", self.run.random.random())

    async def signal(self, scope, seconds, is_request=False):
        due = self.run.now().timestamp() + (seconds or 0)
        try:
            got = await (self.run.request if is_request else self.run.signal)("go", timeout=seconds)
        except TimeoutError:
            self.see("missed", due, "missed")
            return
        if is_request:
            got.reply(got.payload[0])
            got = got.payload
        self.see("request" if is_request else "signal", got[0], "read")

    async def request(self, scope, seconds):
        await self.signal(scope, seconds, is_request=True)

    async def send(self, scope):
        label = self.label()
        with suppress(Conflict, NotFound):
            await self.run.send(self.receiver, "go", [label, self.digest])
            self.see("send", label, "sent")

    async def changed(self, scope):
        assert self.run.changed(self.label()), "the code has always had this call"

    async def fail(self, scope):
        raise Permanent("on purpose")

    async def restart(self, scope, plan):
        self.see("restart")
        await self.run.restart(None, plan, self.restarts + 1, self.state["read"])

    # Blocks

    async def block(self, scope, *statements):
        for statement in statements:
            await self.do(statement, scope)

    async def branch(self, scope, *sides):
        await self.do(sides[self.digest % 2], scope)

    async def catch(self, scope, body, otherwise):
        try:
            await self.do(body, scope)
        except (OutcomeError, ExceptionGroup) as error:
            self.see("catch", type(error).__name__)
            await self.do(otherwise, scope)

    async def finally_(self, scope, body, last):
        try:
            await self.do(body, scope)
        finally:
            await self.do(last, scope)

    async def shield(self, scope, body, after):
        await asyncio.shield(self.do(body, Scope(None)))
        await self.do(after, scope)

    async def timeout(self, scope, seconds, body, otherwise):
        try:
            async with asyncio.timeout(seconds) as timeout:
                await self.do(body, Scope(scope, timeout.expired))
        except TimeoutError:
            self.see("timeout")
            await self.do(otherwise, scope)

    async def wait_for(self, scope, seconds, body, otherwise):
        try:
            await asyncio.wait_for(self.do(body, scope), seconds)
        except TimeoutError:
            self.see("wait_for")
            await self.do(otherwise, scope)

    async def gather(self, scope, *statements):
        inner = Scope(scope)
        try:
            await asyncio.gather(*(self.do(each, inner) for each in statements))
        except Exception:
            inner.outer = None  # The others go on, out of reach.
            raise
        self.see("gather")

    async def group(self, scope, *statements):
        async with asyncio.TaskGroup() as group:
            for each in statements:
                group.create_task(self.do(each, scope))
        self.see("group")

    async def race(self, scope, *statements):
        tasks = [asyncio.create_task(self.do(each, Scope(None))) for each in statements]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            self.see("race", [task.done() for task in tasks])
        finally:
            for task in tasks:
                task.cancel()
