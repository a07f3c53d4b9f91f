"""One worker process, which the supervisor runs with `python -m`.

Its arguments are the `Settings` as JSON, the first mark for its child processes, and two descriptors: a socket that
closes when the supervisor dies, and the file for its `ExitSummary`.
"""

import logging
import os
import signal
import sys
import threading
from contextlib import suppress

import msgspec
import trio

from orbit_sdk.errors import CredentialsError
from orbit_sdk.loading import LoadError
from orbit_sdk.worker.children.hooks import install_hooks
from orbit_sdk.worker.children.marks import MARKER
from orbit_sdk.worker.children.process_table import CAN_MARK, kill_marked, mark_range
from orbit_sdk.worker.supervision.logs import load_app_with_logging
from orbit_sdk.worker.supervision.messages import START_SUCCESSOR, ExitSummary, Settings
from orbit_sdk.worker.supervision.processes import exit_after_hooks, ignore_signals
from orbit_sdk.worker.supervision.schedules import register_schedules
from orbit_sdk.worker.worker import HandlerStuck, Worker, WorkerError

log = logging.getLogger("orbit.worker")

_SUCCESSOR_DELAY = 1.0  # Most recycles end sooner, and then two processes never run at once.


def main(settings: Settings, first_mark: int, supervisor_socket: int, summary_file: int) -> None:
    ignore_signals(signal.SIGINT)
    # The connection needs the GIL a dozen times for a renewal, and waits this long for each busy handler thread.
    # It is set before the import, so that the application can override it.
    sys.setswitchinterval(0.001)
    MARKER.mark_whole_process(mark_range(first_mark))
    install_hooks()
    for descriptor in (supervisor_socket, summary_file):
        os.set_inheritable(descriptor, False)
    arguments = (supervisor_socket, first_mark)
    threading.Thread(target=_exit_with_supervisor, args=arguments, name="orbit-supervisor-watch", daemon=True).start()
    worker, setup_error, replace, status = None, None, False, 1
    try:
        worker = _make_worker(settings)
        ignore_signals(signal.SIGINT)  # The import may have set a handler.
        trio.run(_serve, worker, settings.capacity, supervisor_socket)
        status = 0
    except (LoadError, CredentialsError, WorkerError) as error:
        setup_error = str(error)
    except HandlerStuck as error:
        replace = True
        log.warning("%s, so this process is ending", error)
    except BaseException:
        log.exception("The worker process failed")
    last_reports = worker.last_reports() if worker and worker.stats.started else None
    recycled = status == 0 and worker is not None and worker.stats.recycling
    with open(summary_file, "wb") as file:
        file.write(msgspec.json.encode(ExitSummary(last_reports, setup_error, replace, recycled)))
    if worker and worker.stats.running:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(status)
    exit_after_hooks(status)


def _make_worker(settings: Settings) -> Worker:
    sys.path += [entry for entry in settings.path if entry not in sys.path and entry != os.getcwd()]
    app = load_app_with_logging(settings.target, settings.logs)
    if not app.handlers:
        raise WorkerError(f"{settings.target} has no handlers: import the modules that use @app.task from its module")
    worker = Worker(
        app,
        capacity=settings.capacity,
        queues=settings.queues,
        grace=settings.grace,
        max_tasks=settings.limits.max_tasks,
        max_memory=settings.limits.max_memory,
        target=settings.target,
        logs=settings.logs,
    )
    log.info(
        "Serving %s: handlers %d, capacity %d, queues %s",
        *(settings.target, len(app.handlers), settings.capacity, ", ".join(map(repr, worker.queues))),
    )
    if app.schedules:
        arguments = (app, settings.target, settings.reload)
        threading.Thread(target=register_schedules, args=arguments, name="orbit-schedules", daemon=True).start()
    return worker


async def _serve(worker: Worker, capacity: int, supervisor_socket: int) -> None:
    # Trio routes signals through its wake-up socket, so this runs at once whichever thread the signal lands on.
    signal.signal(signal.SIGTERM, lambda *_: worker.drain())
    # Not in a nursery, which would wrap the worker's errors in a group.
    trio.lowlevel.spawn_system_task(_ask_for_successor, worker, capacity, supervisor_socket)
    await worker.run()


async def _ask_for_successor(worker: Worker, capacity: int, supervisor_socket: int) -> None:
    """While every slot is taken, none is wasted. So a capacity of 1 still means one task at a time."""
    while not worker.stats.recycling:
        await trio.sleep(_SUCCESSOR_DELAY / 4)
    await trio.sleep(_SUCCESSOR_DELAY)
    while not 0 < worker.stats.running < capacity:
        await trio.sleep(_SUCCESSOR_DELAY / 4)
    with suppress(OSError):
        os.write(supervisor_socket, START_SUCCESSOR)


def _exit_with_supervisor(supervisor_socket: int, first_mark: int) -> None:
    with suppress(OSError):
        os.read(supervisor_socket, 1)  # Nothing is ever written: this returns when the supervisor's end closes.
    if not CAN_MARK:  # Otherwise the watchdog does it, once no handler can take a killed child for a finished one.
        kill_marked(mark_range(first_mark), os.getpid())
    os._exit(1)


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=Settings), *map(int, sys.argv[2:]))
