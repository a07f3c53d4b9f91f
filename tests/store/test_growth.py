"""History is not a cost. Work is counted in steps of SQLite's virtual machine, which no load on the host changes."""

import sqlite3

from orbit.testing.engine import Engine
from tests.tasks.helpers import body, flush, new_token, submit, submit_all, succeed


def test_start_up_submits_lists_counts_and_retention_do_not_read_finished_tasks(monkeypatch):
    steps, connect = [], sqlite3.connect

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(None), 10)
        return connection

    def cost_after(engine, finished):
        submit_all(engine, [body()] * finished)
        flush(engine)
        steps.clear()
        engine.restart()
        assert submit(engine, idempotency_key=str(finished), business_key=str(finished))["state"] == "SUCCEEDED"
        for query in [{}, {"state": "FAILED"}, {"handler": "rare"}, {"queue_id": "default"}, {"business_key": "none"}]:
            engine.get("/v1/tasks", **query)
        assert engine.request("GET", "/v1/tasks", token=limited).json["items"] == []
        engine.get("/v1/queues")
        engine.advance(seconds=11)
        return len(steps)

    monkeypatch.setattr(sqlite3, "connect", counting)
    with Engine() as engine:
        engine.worker("job", capacity=1000, run=succeed)
        limited = new_token(engine, ["tasks:read"], queues=["mail", "post"])["token"]
        short_history = cost_after(engine, 50)
        assert 0 < cost_after(engine, 5000) < 1.2 * short_history
