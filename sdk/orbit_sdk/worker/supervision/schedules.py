"""Creates an app's declared schedules when a worker process starts."""

import logging
import time

from orbit_sdk.app import App
from orbit_sdk.client import Client
from orbit_sdk.errors import Conflict, OrbitError, ResourceExhausted, Unavailable
from orbit_sdk.loading import canonical

log = logging.getLogger("orbit.worker")

RETRY_SECONDS = 2.0


def register_schedules(app: App, target: str, overwrite: bool) -> None:
    """Without `overwrite` it changes no schedule, so an old worker that restarts in a rolling deploy undoes nothing.

    A failure is logged and stops no handler.
    """
    with Client() as client:
        save = client.put_schedule if overwrite else client.create_schedule
        for name, declared in app.schedules.items():
            while True:
                try:
                    save(name, declared.target, declared_by=canonical(target), **declared.options)
                except (Unavailable, ResourceExhausted):
                    time.sleep(RETRY_SECONDS)
                    continue
                except Conflict:
                    log.warning(
                        "Schedule %r differs from this code: `orbit schedules apply %s` updates it", name, target
                    )
                except (OrbitError, ValueError) as error:
                    log.warning("Cannot register schedule %r (%r): see `orbit schedules apply %s`", name, error, target)
                break
