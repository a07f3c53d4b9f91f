"""An app whose handlers start processes and threads, and change their state."""

import asyncio
import contextvars
import decimal
import gc
import logging
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from pathlib import Path

import trio

from orbit_sdk import App, current_task

app = App(backend=os.environ.get("BACKEND", "asyncio"))
native = trio if app.backend == "trio" else asyncio
SLEEP = ["sleep", "300"]

decimal.getcontext().rounding = decimal.ROUND_DOWN
sys.setswitchinterval(0.002)
tenant = contextvars.ContextVar("tenant")
tenant.set("from import")
pool_from_import = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
shared_threads = ThreadPoolExecutor(1)
left = []


@app.resource
def tools():
    logging.basicConfig(format="own format: %(message)s")
    helper = subprocess.Popen(SLEEP, start_new_session=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        yield {"pool": pool, "helper": helper}


def orphan():
    """A process with no parent, environment, descriptors or session in common with its starter."""
    command = "env -i sleep 300 >/dev/null 2>&1 & echo $!"
    return int(subprocess.check_output(command, shell=True, start_new_session=True))


def double_fork():
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.setsid()
        if os.fork() == 0:
            os.write(writer, b"%d" % os.getpid())
            time.sleep(300)
        os._exit(0)
    os.waitpid(child, 0)
    return int(os.read(reader, 20))


def through_system():
    os.system("sleep 300 & echo $! > system.pid")
    return int(Path("system.pid").read_text())


def through_thread():
    pids = []
    thread = threading.Thread(target=lambda: pids.append(orphan()), daemon=True)
    thread.start()
    thread.join()
    return pids[0]


def through_lingering_thread():
    pids = queue.SimpleQueue()

    def run():
        with subprocess.Popen(SLEEP) as child:
            pids.put(child.pid)

    threading.Thread(target=run).start()
    return pids.get()


def wait_for(path):
    while not Path(path).exists():
        time.sleep(0.01)


@app.task(safety="IDEMPOTENT", max_attempts=1)
def leave_processes(then: str):
    pids = [
        subprocess.Popen(SLEEP).pid,
        os.posix_spawnp("sleep", SLEEP, os.environ),
        *(orphan(), double_fork(), through_system(), through_thread(), through_lingering_thread()),
        shared_threads.submit(orphan).result(),
    ]
    current_task().report_progress([os.getpid(), *pids])
    if then == "raise":
        raise ValueError
    if then == "sleep":
        current_task().sleep(300)
    if then == "hang":
        subprocess.run(SLEEP)


@app.task(safety="IDEMPOTENT", max_attempts=1)
async def leave_async_process(wait: bool):
    start = trio.lowlevel.open_process(SLEEP) if native is trio else asyncio.create_subprocess_exec(*SLEEP)
    child = await start
    current_task().report_progress(child.pid)
    if wait:
        await child.wait()


@app.task
def leave_pools(method: str):
    context = multiprocessing.get_context(method)
    process = context.Process(target=time.sleep, args=(300,))
    process.start()
    pool, executor = context.Pool(1), ProcessPoolExecutor(1, context)
    left.extend([pool, executor])
    pids = [process.pid, pool.apply(os.getpid), executor.submit(os.getpid).result()]
    return [*pids, int(pool.apply(subprocess.getoutput, ["sleep 300 >/dev/null 2>&1 & echo $!"]))]


@app.task
def count_children():
    return len(multiprocessing.active_children())


@app.task
def exit_statuses():
    statuses = []
    for _ in range(10):
        with multiprocessing.get_context("fork").Pool(4) as pool:
            assert pool.map(os.system, ["true", "false"]) == [0, 1 << 8]
        process = multiprocessing.get_context("fork").Process(target=time.sleep, args=(300,))
        process.start()
        process.terminate()
        process.join(20)
        statuses.append(process.exitcode)
    if (child := os.fork()) == 0:
        sys.exit(7)
    forked = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return [*set(statuses), forked, os.system("exit 3"), os.system(f"kill -{signal.SIGINT:d} $$")]


@cache
def background_starter():
    requests = queue.SimpleQueue()

    def serve():
        while True:
            requests.get().set_result(orphan())

    threading.Thread(target=serve, daemon=True).start()
    return requests


@app.task
def use_shared():
    shared = tools.get()
    if "lazy" not in shared:
        shared["lazy"] = multiprocessing.get_context("fork").Pool(1)
    background_starter().put(started := Future())
    pids = [pool.submit(os.getpid).result() for pool in (pool_from_import, shared["pool"])]
    return [*pids, shared["lazy"].apply(os.getpid), shared["helper"].pid, started.result()]


@app.task
def wait_in_children(path: str):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        waiting = pool.apply_async(wait_for, [path])
        child = subprocess.Popen(f"until [ -e {path} ]; do sleep 0.02; done", shell=True)
        current_task().report_progress(child.pid)
        waiting.get(60)
        return child.wait()


@app.task(safety="IDEMPOTENT", max_attempts=1)
async def charge_on_thread(path: str):
    def charge():
        current_task().report_progress("charging")
        wait_for(path)
        current_task().report_progress("charged")

    try:
        await asyncio.to_thread(charge)
    finally:
        Path(f"{path}.left").touch()


@app.task
async def leave_background_task():
    if not left:
        left.append(asyncio.create_task(asyncio.to_thread(wait_for, "stop")))
    await asyncio.sleep(0)
    return left[0].done()


def read_then_change_state():
    state = [tenant.get(), str(decimal.Decimal(2) / 3)]
    tenant.set("from a task")
    decimal.getcontext().prec = 2
    return state


app.task(read_then_change_state, name="state")


@app.task
async def async_state():
    return read_then_change_state()


class Cycle:
    def __init__(self):
        self.me = self


cycle_from_import = [Cycle()]


@app.task
def settings():
    logging.getLogger("shop").warning("hello")
    cycle = weakref.ref(cycle_from_import.pop())
    gc.collect()
    return [gc.get_threshold(), cycle() is None, round(sys.getswitchinterval(), 4)]
