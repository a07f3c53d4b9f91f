"""Runs one handler on the real engine."""

from orbit.testing import Harness
from orbit_sdk import App


def echo_for(app, annotation, received, name="echo"):
    """A handler that takes and returns the type, and adds each input to `received`."""

    def echo(value):
        received.append(value)
        return value

    echo.__annotations__ = {} if annotation is ... else {"value": annotation, "return": annotation}
    return app.task(echo, name=name)


def run(function, *input, by_name=False, backend="asyncio", **options):
    app = App(backend)
    handler = app.task(function, **options)
    with Harness(app) as orbit:
        return orbit.client.submit(handler.name if by_name else handler, *input).result()


def carry(annotation, value, by_name=False):
    """What a handler with this annotation, or with none for `...`, gets when `value` is submitted."""
    app, received = App(), []
    handler = echo_for(app, annotation, received)
    with Harness(app) as orbit:
        task = orbit.client.submit(handler.name if by_name else handler, value)
        orbit.run_until_idle()
        return received[0] if received else task.result()
