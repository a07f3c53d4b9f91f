"""Names handlers for people, who know the handler of a code workflow's drives only as that workflow."""

import re

from orbit_sdk.wire.code import DRIVE_PREFIX

_DRIVE = re.compile(f"{DRIVE_PREFIX}[0-9a-f]*/(.+)", re.DOTALL)


def workflow_of(handler: str) -> str | None:
    """The workflow whose code this handler runs, if any."""
    return found[1] if (found := _DRIVE.fullmatch(handler)) else None


def listed(handler: str) -> str:
    """For a list of handlers."""
    return f"workflow {workflow}" if (workflow := workflow_of(handler)) else handler


def quoted(handler: str) -> str:
    """For a sentence."""
    return f"workflow {workflow!r}" if (workflow := workflow_of(handler)) else f"handler {handler!r}"
