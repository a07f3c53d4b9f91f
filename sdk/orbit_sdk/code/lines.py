"""Finds the lines of the user's own code, and words its errors."""

import ast
import linecache
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import FrameType
from typing import Any

from orbit_sdk.wire.common import MAX_ERROR_BYTES

_ENGINE = ("asyncio.", "orbit_sdk.")


def is_users(frame: FrameType) -> bool:
    return not str(frame.f_globals.get("__name__")).startswith(_ENGINE)


def current_line(filename: str | None = None) -> str:
    """The running workflow's innermost line that is neither Orbit's nor asyncio's, in that file if any is."""
    frame: FrameType | None = sys._getframe(1)
    found = None
    while frame is not None and frame.f_code.co_name != "run_ready":
        if is_users(frame):
            if filename in (None, frame.f_code.co_filename):
                return _shown(frame, frame.f_lineno)
            found = found or _shown(frame, frame.f_lineno)
        frame = frame.f_back
    return found or "an unknown line"


def line_of(error: BaseException, filename: str) -> str:
    """Where it was raised or passed through in that file, or else anywhere in the user's code."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    places = [place for place in traceback.walk_tb(error.__traceback__) if is_users(place[0])]
    places = [place for place in places if place[0].f_code.co_filename == filename] or places
    return _shown(*places[-1]) if places else "an unknown line"


def traceback_of(error: BaseException) -> list[str]:
    """From the user's first frame."""
    frames = error.__traceback__
    while frames is not None and frames.tb_next is not None and not is_users(frames.tb_frame):
        frames = frames.tb_next
    return traceback.format_exception(type(error), error, frames, limit=-40)


def storable_text(text: str) -> str:
    """A file's name may have lone surrogates, which JSON cannot carry."""
    return text[:MAX_ERROR_BYTES].encode(errors="backslashreplace").decode()


def frames_of(coroutine: Any) -> Iterator[FrameType]:
    """Of one that is suspended, from the outermost."""
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def innermost_of(frames: Sequence[FrameType]) -> str:
    """The user's line at which those frames of a suspended coroutine wait."""
    return next((_shown(frame, frame.f_lineno) for frame in reversed(frames) if is_users(frame)), "an unknown line")


def is_cleaning_up(frame: FrameType) -> bool:
    if not is_users(frame):
        return False
    return frame.f_code.co_name == "__aexit__" or frame.f_lineno in _finally_lines(frame.f_code.co_filename)


@lru_cache(maxsize=256)
def _finally_lines(filename: str) -> set[int]:
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except SyntaxError:  # The file has been edited since it was imported.
        return set()
    blocks = [node.finalbody for node in ast.walk(tree) if isinstance(node, ast.Try | ast.TryStar) and node.finalbody]
    return {line for block in blocks for line in range(block[0].lineno, (block[-1].end_lineno or 0) + 1)}


def _shown(frame: FrameType, line: int) -> str:
    return f"{_short_name(frame.f_code.co_filename)}:{line}"


@lru_cache(maxsize=1024)
def _short_name(filename: str) -> str:
    return os.path.basename(filename)[-200:]
