"""The app that the worker tests run. Handlers that wait report their process id as progress once they have begun."""

import asyncio
import os
import sys
import threading
import time
from pathlib import Path

import trio

from orbit_sdk import App, current_task

app = App(backend=os.environ.get("BACKEND", "asyncio"))
native, foreign = (trio, asyncio) if app.backend == "trio" else (asyncio, trio)
meeting = threading.Barrier(40)


@app.resource
async def journal():
    print("journal opened")
    yield []
    print("journal closed")


@app.task(aliases=["repeat"])
async def echo(value):
    return value


@app.task
def pid():
    return os.getpid()


@app.task
async def note_async():
    journal.get().append(current_task().id)
    return journal.get()


@app.task
def note_sync():
    journal.get().append(current_task().id)
    return journal.get()


@app.task
def meet():
    return meeting.wait(60)


@app.task
async def wrong_library():
    await foreign.sleep(0.01)


@app.task
async def exit_in_subtask():
    async def leave():
        sys.exit(3)

    await asyncio.create_task(leave())


@app.task
async def await_file(path: str):
    current_task().report_progress(os.getpid())
    while not Path(path).exists():
        await native.sleep(0.02)
    return "done"


@app.task(safety="IDEMPOTENT")
async def await_file_safely(path: str):
    return await await_file(path)


@app.task(safety="IDEMPOTENT")
def sleep_politely():
    current_task().report_progress(os.getpid())
    current_task().sleep(600)


@app.task
def ignore_cancellation(path: str):
    current_task().report_progress(os.getpid())
    while not Path(path).exists():
        time.sleep(0.02)
    return "done"


@app.task
async def block_loop(seconds: float):
    time.sleep(seconds)


@app.task
def crash():
    os._exit(9)
