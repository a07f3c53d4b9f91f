"""Handlers that end in each of the ways that bring someone to the console."""

from orbit_sdk import App, Permanent, current_task

app = App()
seen = set()


@app.task
def echo(value):
    return value


@app.task
def charge(message):
    if current_task().generation == 1:
        raise TimeoutError(message)
    return "charged"


@app.task
def never_answers():
    current_task().note(f"reference {current_task().generation}")
    raise TimeoutError


@app.task
def refuse(message):
    raise Permanent(message)


@app.task
def refuse_once(key):
    if key not in seen:
        seen.add(key)
        raise Permanent("the printer is out of paper")
    return "printed"
