"""Small steps that these tests share. `api` is an engine, or a real node's `Api`."""

ONE_STEP = {"name": "flow", "steps": {"only": {"kind": "TASK", "handler": "step", "input": {"$ref": ["input"]}}}}


def schedule(api, name="job", **settings):
    target = {} if "definition" in settings else {"handler": "job"}
    timing = {} if "interval_ms" in settings else {"cron": "* * * * *"}
    return api.put(f"/v1/schedules/{name}", {**target, **timing, **settings})


def tasks(api, **filters):
    """Oldest first."""
    return list(api.items("/v1/tasks", **filters))[::-1]


def started(api, handler="job"):
    return [task["input"]["scheduled_at"] for task in tasks(api, handler=handler)]


def started_minutes(api):
    return [time[11:16] for time in started(api)]


def skips(api, name="job"):
    ticks = list(api.items(f"/v1/schedules/{name}/ticks"))[::-1]
    return [
        (tick["reason"], tick["scheduled_at"][11:16], tick["through"][11:16], tick["count"])
        for tick in ticks
        if tick["state"] == "SKIPPED"
    ]


def token(api, *scopes, queues=None):
    return api.post("/v1/tokens", {"name": "limited", "scopes": scopes, "queues": queues})["token"]


def crash_after(engine, rounds):
    """Crashes the node after this many rounds of its scheduler, with no time passing."""
    engine.scheduler.call_soon((lambda: crash_after(engine, rounds - 1)) if rounds else engine.crash)


def succeed(attempt):
    attempt.succeed()


def refusal(reply):
    return reply.json["error"]["code"], reply.json["error"]["message"]
