"""The app of the tests of isolation and recycling. Handlers report their process id as progress."""

import asyncio
import ctypes
import logging
import os
import subprocess
import time
from pathlib import Path

import trio

from orbit_sdk import App, Applied, current_task

app = App(backend=os.environ.get("BACKEND", "asyncio"))
native = trio if app.backend == "trio" else asyncio
leaked = []

if Path("broken").exists():
    os._exit(7)
if os.environ.get("EXCLUSIVE"):  # As an app does that listens on a port.
    import fcntl

    lock = os.open("lock", os.O_CREAT | os.O_RDWR)
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


@app.resource
def opener():
    yield os.getpid()
    print("closed in", os.getpid())


def leave_daemon():
    command = "sleep 300 >/dev/null 2>&1 & echo $!"
    current_task().report_progress(
        [os.getpid(), int(subprocess.check_output(command, shell=True, start_new_session=True))]
    )


def leak(megabytes: int | None) -> int:
    leaked.append(b"x" * (megabytes or 0) * 10**6)
    return os.getpid()


def await_file(path: str) -> int:
    current_task().report_progress(os.getpid())
    while not os.path.exists(path):
        current_task().sleep(0.01)
    return os.getpid()


for function in (leak, await_file):
    app.task(function)
    app.task(function, name=f"isolated_{function.__name__}", isolated=True)


@app.task(isolated=True)
def describe(value):
    task = current_task()
    task.note("first")
    for done in range(1000):
        task.report_progress(done)
    logging.getLogger("shop").info("described")
    return [value, task.notes, opener.get() == os.getpid(), task.business_key, 0 < task.remaining <= 3600]


@app.task(isolated=True, safety="IDEMPOTENT")
async def wait_async():
    await current_task().note_async("waiting")
    current_task().report_progress(os.getpid())
    try:
        await native.sleep(300)
    finally:
        print("cleaned up")


@app.task(isolated=True)
def crash(how: str):
    current_task().note(how)
    print("about to", how)
    leave_daemon()
    ctypes.string_at(0) if how == "segfault" else os._exit(0)


@app.task(isolated=True)
def crash_then_reconcile():
    os._exit(3)


@crash_then_reconcile.reconciler(after=0.1)
async def find_out():
    return Applied(os.getpid())


@app.task(isolated=True)
def hang(hold_the_gil: bool):
    leave_daemon()
    ctypes.PyDLL(None).sleep(300) if hold_the_gil else time.sleep(300)
