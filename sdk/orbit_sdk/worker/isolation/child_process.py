"""One isolated process, which a worker runs with `python -m`. It runs one attempt at a time.

Its arguments are the range of marks for its own children, and four descriptors: the two pipes, the file that says when
the worker's lease ends, and a file for its stack if it crashes.
"""

import faulthandler
import io
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from importlib import import_module
from queue import SimpleQueue
from typing import NoReturn

from msgspec import Raw

from orbit_sdk.app import App
from orbit_sdk.codec.errors import summary
from orbit_sdk.loading import LoadError
from orbit_sdk.wire.worker import Report, Wait
from orbit_sdk.worker.children.hooks import install_hooks
from orbit_sdk.worker.children.marks import MARKER
from orbit_sdk.worker.children.process_table import kill_marked
from orbit_sdk.worker.isolation import messages
from orbit_sdk.worker.protocol.machine import not_started
from orbit_sdk.worker.running.attempt import Attempt, Outgoing
from orbit_sdk.worker.running.calls import Calls
from orbit_sdk.worker.running.loops import handler_loop
from orbit_sdk.worker.supervision.logs import load_app_with_logging
from orbit_sdk.worker.supervision.processes import exit_after_hooks, ignore_signals

log = logging.getLogger("orbit.worker")

_PROGRESS_BURST = 10  # So many values go at once, and so outlive a crash. Further ones wait for the next poll.


class RelayedAttempt(Attempt):
    __slots__ = ("burst", "link")

    burst: int
    link: "WorkerLink"

    def report_progress(self, value: object) -> None:
        super().report_progress(value)
        if self.burst:
            self.burst -= 1
            self.link.send_progress(self)


class WorkerLink(Outgoing):
    """Stands in for the connection to a node. None in `attempts` means that the process is to exit."""

    def __init__(self, channel: messages.Channel, marks: range, lease_file: int) -> None:
        super().__init__()
        self.attempts: SimpleQueue[RelayedAttempt | None] = SimpleQueue()
        self.loop_reports: SimpleQueue[Report] = SimpleQueue()
        self.interrupt: Callable[[list[Attempt]], object] = lambda attempts: None
        self._channel, self._marks, self._lease_file = channel, marks, lease_file
        self._current: RelayedAttempt | None = None
        self._sent_waits: tuple[Wait, ...] = ()
        self._answers: dict[tuple[str, int], Future[bool]] = {}

    def listen(self) -> NoReturn:
        with suppress(EOFError, OSError):
            while True:
                self._handle(self._channel.receive(messages.POLL_SECONDS if self._current else None))
                if attempt := self._current:
                    attempt.burst = _PROGRESS_BURST
                    self.send_progress(attempt)
                    self._send_waits(attempt)
                    if time.monotonic() >= messages.read_lease_end(self._lease_file):  # The worker is frozen.
                        self._channel.send(messages.LeaseEnded())
                        break
        # The handler may take a killed process for a finished one, so it must not report.
        self._channel.send_lock.acquire(timeout=messages.POLL_SECONDS)
        try:
            kill_marked(self._marks, os.getpid())
        finally:
            os._exit(1)

    def may_start(self, attempt: Attempt, now: float) -> bool:
        if attempt.cancelled or now >= messages.read_lease_end(self._lease_file):
            return False
        self._channel.send(messages.Calling())
        return True

    def wake_from_thread(self) -> None:
        with self._channel.send_lock:
            while self.notes:
                note, answer = self.notes.popleft()
                if self._current and self._current.grant.token == note.token:
                    self._answers[note.token, note.sequence] = answer
                    self._channel.send(messages.NewNote(note.sequence, note.value))
                else:  # From a thread that has outlived its attempt.
                    answer.set_result(False)
            while self.chunks:
                emitted = self.chunks.popleft()
                if self._current and self._current.grant.token == emitted.token:
                    self._channel.send(messages.NewChunk(*emitted.values))
            while self.reports:
                self.loop_reports.put(self.reports.popleft())

    def send_progress(self, attempt: RelayedAttempt) -> None:
        with self._channel.send_lock:
            if attempt is self._current and attempt.progress_is_unsent:
                attempt.progress_is_unsent = False
                self._channel.send(messages.Progress(Raw(attempt.progress_json or b"null")))

    def _send_waits(self, attempt: RelayedAttempt) -> None:
        with self._channel.send_lock:
            if attempt is self._current and attempt.waits != self._sent_waits:
                self._sent_waits = attempt.waits
                self._channel.send(messages.Waits(self._sent_waits))

    def finish(self, attempt: RelayedAttempt, report: Report, recycle: str | None) -> None:
        with self._channel.send_lock:
            self.send_progress(attempt)
            self._current = None
            self._channel.send(messages.Finished(report, recycle))

    def _handle(self, message: messages.Message | None) -> None:
        match message:
            case messages.Run(grant, granted_at):
                attempt = self._current = RelayedAttempt(grant, granted_at)
                attempt.outgoing = attempt.link = self
                attempt.interrupt, attempt.started, attempt.burst = None, False, _PROGRESS_BURST
                self.attempts.put(attempt)
            case messages.Cancel() if current := self._current:
                current.cancel()
                self.interrupt([current])
            case messages.NoteAnswer(token, sequence, kept):
                self._answers.pop((token, sequence)).set_result(kept)
            case messages.Close():
                self.attempts.put(None)


def main(first_mark: int, end_mark: int, read_end: int, write_end: int, lease_file: int, crash_file: int) -> None:
    ignore_signals(signal.SIGINT, signal.SIGTERM)  # A process manager sends them to all, and the worker drains.
    marks = range(first_mark, end_mark)
    MARKER.mark_isolated_process(marks)
    install_hooks()
    for descriptor in (read_end, write_end, lease_file, crash_file):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(crash_file, all_threads=False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # A crash would lose what is buffered.
    channel = messages.Channel(read_end, write_end, messages.ToChild)
    os.register_at_fork(after_in_child=channel.close_in_fork)
    try:
        setup = channel.receive(None)
    except EOFError:
        return
    if not isinstance(setup, messages.Setup):
        return
    link = WorkerLink(channel, marks, lease_file)
    threading.Thread(target=link.listen, name="orbit-worker-link", daemon=True).start()
    try:
        _serve(_load(setup), setup, channel, link)
    except LoadError as error:
        channel.send(messages.CannotStart(str(error).encode(errors="backslashreplace").decode()))
    exit_after_hooks(0)


def _load(setup: messages.Setup) -> App:
    os.chdir(setup.directory)
    sys.path[:] = setup.path
    app = load_app_with_logging(setup.target, setup.logs)
    for name, version, module in setup.handlers:
        if (name, version) not in app.handlers:
            import_module(module)
        if (name, version) not in app.handlers:
            fix = "define it at import, or restart the worker if the code has changed"
            raise LoadError(f"Importing {setup.target} gives no handler {name!r} at version {version}: {fix}")
    ignore_signals(signal.SIGINT, signal.SIGTERM)  # The import may have set handlers.
    return app


def _serve(app: App, setup: messages.Setup, channel: messages.Channel, link: WorkerLink) -> None:
    """`def` handlers run on this thread, the main one, where they may use signals."""
    calls = Calls(app)
    loop = handler_loop(app.backend, calls, link.may_start, link)
    link.interrupt = loop.interrupt
    loop.open()
    while not loop.opened:
        if wait([loop.ended], 0.002).done:
            raise LoadError(f"Opening the resources failed with {summary(loop.ended.exception() or RuntimeError())}")
    loop.ended.add_done_callback(_exit_if_failed)
    channel.send(messages.Ready())
    count = 0
    while attempt := link.attempts.get():
        grant = attempt.grant
        attempt.handler = app.handlers[grant.handler, grant.handler_version]
        if grant.reconcile and not attempt.handler.reconcile_callee:  # Never call the handler in its place.
            raise LoadError(f"Importing {setup.target} gives {grant.handler!r} no reconciler: define it at import")
        if attempt.handler.callee_for(grant.reconcile).is_async:
            loop.start([attempt])
            report = link.loop_reports.get()
        elif link.may_start(attempt, time.monotonic()):
            report = calls.call_blocking(attempt.handler, attempt)
        else:
            report = not_started(grant)
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        count += 1
        link.finish(attempt, report, setup.limits.reached_by_count(count) or setup.limits.reached_by_memory())
    loop.close()
    wait([loop.ended])


def _exit_if_failed(loop_ended: Future[None]) -> None:
    if error := loop_ended.exception():
        log.error("A resource of an isolated process failed", exc_info=error)
        os._exit(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
