"""One worker process, which the supervisor runs with `python -m`.

Its arguments are the `Settings` as JSON, the first mark for its child processes, and two descriptors: a pipe that
closes when the supervisor dies, and the file for its `ExitSummary`.
"""

import logging
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress

import msgspec
import trio

from orbit_sdk.errors import CredentialsError
from orbit_sdk.loading import LoadError, load_app
from orbit_sdk.worker.children.hooks import install_hooks
from orbit_sdk.worker.children.marks import MARKER
from orbit_sdk.worker.children.process_table import CAN_MARK, kill_mark_range
from orbit_sdk.worker.supervision.messages import ExitSummary, Settings, log_to_stderr
from orbit_sdk.worker.supervision.schedules import register_schedules
from orbit_sdk.worker.worker import HandlerStuck, Worker, WorkerError

log = logging.getLogger("orbit.worker")

_EXIT_HOOKS_TIMEOUT = 2.0


def main(settings: Settings, first_mark: int, supervisor_pipe: int, summary_file: int) -> None:
    _ignore_ctrl_c()
    # The connection needs the GIL a dozen times for a renewal, and waits this long for each busy handler thread.
    # It is set before the import, so that the application can override it.
    sys.setswitchinterval(0.001)
    MARKER.mark_whole_process(first_mark)
    install_hooks()
    for descriptor in (supervisor_pipe, summary_file):
        os.set_inheritable(descriptor, False)
    arguments = (supervisor_pipe, first_mark)
    threading.Thread(target=_exit_with_supervisor, args=arguments, name="orbit-supervisor-watch", daemon=True).start()
    worker, setup_error, replace, status = None, None, False, 1
    try:
        worker = _make_worker(settings)
        _ignore_ctrl_c()  # The import may have set a handler.
        trio.run(_serve, worker)
        status = 0
    except (LoadError, CredentialsError, WorkerError) as error:
        setup_error = str(error)
    except HandlerStuck as error:
        replace = True
        log.warning("%s, so this process is ending", error)
    except BaseException:
        traceback.print_exc()
    last_reports = worker.last_reports() if worker and worker.stats.started else None
    with open(summary_file, "wb") as file:
        file.write(msgspec.json.encode(ExitSummary(last_reports, setup_error, replace)))
    if worker and worker.stats.running:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(status)
    # Exit hooks flush traces and the like, but a thread that the application left running must not keep the process.
    timer = threading.Timer(_EXIT_HOOKS_TIMEOUT, os._exit, (status,))
    timer.daemon = True
    timer.start()
    sys.exit(status)


def _make_worker(settings: Settings) -> Worker:
    app = load_app(settings.target)
    log_to_stderr()
    if not app.handlers:
        raise WorkerError(f"{settings.target} has no handlers: import the modules that use @app.task from its module")
    worker = Worker(app, capacity=settings.capacity, queues=settings.queues, grace=settings.grace)
    log.info(
        "Serving %s: handlers %d, capacity %d, queues %s",
        *(settings.target, len(app.handlers), settings.capacity, ", ".join(map(repr, worker.queues))),
    )
    if app.schedules:
        arguments = (app, settings.target, settings.reload)
        threading.Thread(target=register_schedules, args=arguments, name="orbit-schedules", daemon=True).start()
    return worker


def _ignore_ctrl_c() -> None:
    """It reaches the whole process group, and the supervisor decides what it means. SIG_IGN would pass to children."""
    signal.signal(signal.SIGINT, lambda *_: None)


async def _serve(worker: Worker) -> None:
    # Trio routes signals through its wake-up socket, so this runs at once whichever thread the signal lands on.
    signal.signal(signal.SIGTERM, lambda *_: worker.drain())
    await worker.run()


def _exit_with_supervisor(supervisor_pipe: int, first_mark: int) -> None:
    os.read(supervisor_pipe, 1)  # Nothing is ever written: this returns when the supervisor's end closes.
    if not CAN_MARK:  # Otherwise the watchdog does it, once no handler can take a killed child for a finished one.
        kill_mark_range(first_mark, os.getpid())
    os._exit(1)


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=Settings), *map(int, sys.argv[2:]))
