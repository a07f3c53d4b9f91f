"""What the processes that run handlers have in common: how they are started, take signals and exit."""

import os
import signal
import sys
import threading
from typing import NoReturn

_EXIT_HOOKS_TIMEOUT = 2.0


def python_command(module: str, write_bytecode: bool) -> list[str]:
    """-P keeps the working directory off the path until Orbit's own imports are done."""
    return [sys.executable, "-P", *([] if write_bytecode else ["-B"]), "-m", module]


def ignore_signals(*numbers: int) -> None:
    """For signals that reach a whole group, whose parent decides what they mean. SIG_IGN would pass to children."""
    for number in numbers:
        signal.signal(number, lambda *_: None)


def exit_after_hooks(status: int) -> NoReturn:
    """Exit hooks flush traces and the like, but a thread that the application left must not keep the process."""
    timer = threading.Timer(_EXIT_HOOKS_TIMEOUT, os._exit, (status,))
    timer.daemon = True
    timer.start()
    sys.exit(status)
